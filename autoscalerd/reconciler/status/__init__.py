"""Describes the latest round, for the HTTP routes, the metrics and the commands."""
