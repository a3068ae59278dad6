"""Runs inside the daemon of the scale benchmark, and notes how long each round takes."""

import time

from autoscalerd.reconciler.loop import Reconciler


def note_rounds(path):
    """A line for each round: its start, its seconds, and the whole process's CPU seconds in it."""
    notes, run_round = open(path, "w", buffering=1), Reconciler._try_round  # noqa: PTH123, SIM115

    async def timed_round(self):
        started, cpu_before = time.monotonic(), time.process_time()
        answered = await run_round(self)
        print(started, time.monotonic() - started, time.process_time() - cpu_before, file=notes)
        return answered

    Reconciler._try_round = timed_round
