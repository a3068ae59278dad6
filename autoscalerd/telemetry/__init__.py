"""Metric definitions and log set-up."""
