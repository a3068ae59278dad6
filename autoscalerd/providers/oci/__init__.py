"""Oracle Cloud Infrastructure Compute."""
