"""Gives the reason for each launch, kept node and unmet demand of a plan."""
