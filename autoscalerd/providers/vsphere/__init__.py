"""Workers as VMs of a VMRayCluster, which an operator on a vSphere Supervisor makes."""
