"""What every part of the loop is handed: time, tasks, the journal and the event history."""
