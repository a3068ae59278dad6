"""Gathers what time shows of the work, from nothing but what the GCS reports."""
