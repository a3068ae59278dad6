"""Tells those who submit work what we do for it. They cannot reach our own HTTP port."""
