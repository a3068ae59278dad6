"""Serves metrics, health, the status as JSON, and the status page. All of it is read-only."""
