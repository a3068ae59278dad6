"""The life of instances over any driver: launch, set-up, reuse, removal and the journal."""
