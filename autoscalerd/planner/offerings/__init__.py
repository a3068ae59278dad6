"""Which offerings may be launched for which work, at what cost, and within which limits."""
