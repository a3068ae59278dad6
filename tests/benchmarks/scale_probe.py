"""Runs inside the daemon of the scale benchmark, and notes how long each round takes."""

import time

from autoscalerd.reconciler.loop import Reconciler


def note_rounds(path):
    """A line for each round: its start, its seconds, and the whole process's CPU seconds in it.

    A round that leaves its plan running lasts until the round that picks the plan up has ended.
    """
    notes, run_round = open(path, "w", buffering=1), Reconciler._try_round  # noqa: PTH123, SIM115
    began = []

    async def timed_round(self):
        began.append((time.monotonic(), time.process_time()))
        answered = await run_round(self)
        if not (self._session and self._session._planner.is_running):
            started, cpu_before = began[0]
            print(started, time.monotonic() - started, time.process_time() - cpu_before, file=notes)
            began.clear()
        return answered

    Reconciler._try_round = timed_round
