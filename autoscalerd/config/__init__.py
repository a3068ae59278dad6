"""Ray's cluster file and our overlays, read into typed settings."""
