"""Azure Virtual Machines."""
