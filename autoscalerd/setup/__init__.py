"""Starting Ray on a machine: its environment, and SSH or cloud-init to get it there."""
