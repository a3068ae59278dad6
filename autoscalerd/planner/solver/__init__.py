"""Finds the cheapest whole nodes for a set of bundles: a cutting-stock problem."""
