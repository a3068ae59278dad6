"""Wiring: builds the loop from real parts, and runs it as a well-mannered process."""
