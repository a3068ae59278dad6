"""Finds a cheaper arrangement of the running work. docs/consolidation.md has the rules."""
