"""Workers that are real raylets on this machine."""
