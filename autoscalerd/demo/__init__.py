"""A real Ray cluster on this machine, scaled while you watch."""
