"""Lets one daemon act on a cluster, while others stand by."""
