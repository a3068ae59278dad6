"""Bounds the share of the event loop's time that HTTP clients can take."""

import asyncio
import time
from collections.abc import Callable, Hashable, Iterable, Sequence

Render = Callable[[], Iterable[bytes]]

REST_PER_SECOND_OF_WORK = 9  # so at most a tenth of the time


class Pacer:
    """Renders one reply at a time, and then rests.

    Clients that wait for the same reply share it. None gets a reply begun before it asked.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._rested_at = 0.0
        self._waiting: dict[Hashable, asyncio.Task[Sequence[bytes]]] = {}

    async def render(self, key: Hashable, render: Render) -> Sequence[bytes]:
        if key not in self._waiting:
            self._waiting[key] = asyncio.create_task(self._take_turn(key, render), name="render")
        return await asyncio.shield(self._waiting[key])

    def close(self) -> None:
        for task in self._waiting.values():
            task.cancel()

    async def _take_turn(self, key: Hashable, render: Render) -> Sequence[bytes]:
        async with self._turn:
            await asyncio.sleep(self._rested_at - time.monotonic())
            del self._waiting[key]
            pieces, work_s, resumed = [], 0.0, time.thread_time()
            try:
                for piece in render():
                    pieces.append(piece)
                    work_s += time.thread_time() - resumed
                    await asyncio.sleep(0)  # the loop turns between the pieces
                    resumed = time.thread_time()
            finally:
                work_s += time.thread_time() - resumed
                self._rested_at = time.monotonic() + REST_PER_SECOND_OF_WORK * work_s
            return pieces
