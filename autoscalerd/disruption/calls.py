"""Makes calls to the GCS beside the loop, and knows which of them keep failing."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from autoscalerd.gcs.protocol import GcsError
from autoscalerd.runtime import Runtime

_RETRY_S = 2.0
_REPORTED_AFTER_S = 60.0
_FORGOTTEN_AFTER_S = 90.0  # with no new attempt, so the call is no longer needed


@dataclass(frozen=True, slots=True)
class _Failure:
    first_at: float
    last_at: float
    error: str


class BackgroundCalls:
    """One of each name at a time. A later round repeats one that is still needed."""

    def __init__(self, runtime: Runtime, may_act: Callable[[], bool]) -> None:
        self.may_act = may_act
        self._tasks = runtime.tasks
        self._clock = runtime.clock
        self._latest: dict[str, asyncio.Task[None]] = {}
        self._due_at: dict[str, float] = {}
        self._failures: dict[str, _Failure] = {}

    def lasting_failure(self) -> str | None:
        for name in self._failures:
            if (last := self._recent(name)) and last.last_at - last.first_at >= _REPORTED_AFTER_S:
                return f"cannot {name}: {last.error}"
        return None

    def begin(
        self, name: str, work: Callable[[], Coroutine[Any, Any, None]], rest_s: float = 0.0
    ) -> None:
        now, latest = self._clock.now(), self._latest.get(name)
        if latest is None or (latest.done() and now >= self._due_at[name]):
            self._due_at[name] = now + rest_s
            self._latest[name] = self._tasks.spawn(name, self._attempt(name, work))

    async def _attempt(self, name: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if not self.may_act():
            return
        try:
            await work()
        except GcsError as error:
            now, last = self._clock.now(), self._recent(name)
            self._failures[name] = _Failure(last.first_at if last else now, now, str(error))
            self._due_at[name] = now + _RETRY_S
        else:
            self._failures.pop(name, None)

    def _recent(self, name: str) -> _Failure | None:
        last = self._failures.get(name)
        return last if last and self._clock.now() - last.last_at < _FORGOTTEN_AFTER_S else None
