"""Runs the provider classes that were written for Ray's own autoscaler."""
