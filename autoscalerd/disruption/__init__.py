"""Moves work off busy nodes: launch the replacement, wait for it, check again, drain."""
