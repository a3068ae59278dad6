"""Blocking calls that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from autoscalerd.providers.errors import OutcomeUnknown, Throttled

T = TypeVar("T")


class Lane:
    """One kind of call. A thread cannot be stopped, so none starts while one is overdue."""

    def __init__(self, name: str, timeout_s: float, most_overdue: int = 1) -> None:
        self._name = name
        self._timeout_s = timeout_s
        self._most_overdue = most_overdue
        self._overdue: list[threading.Thread] = []

    async def run(self, call: Callable[[], T]) -> T:
        self._overdue = [thread for thread in self._overdue if thread.is_alive()]
        if len(self._overdue) >= self._most_overdue:
            raise Throttled(f"the provider has not returned from an earlier {self._name}")
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()
        # An executor's threads would keep the daemon from exiting.
        thread = threading.Thread(target=_settle, args=(result, call), name=self._name, daemon=True)
        thread.start()
        try:
            return await asyncio.wait_for(asyncio.wrap_future(result), self._timeout_s)
        except TimeoutError:
            raise OutcomeUnknown(f"{self._name} took over {self._timeout_s:g} s") from None
        finally:
            if not result.done():
                self._overdue.append(thread)


def _settle(result: Future[T], call: Callable[[], T]) -> None:
    try:
        result.set_result(call())
    except Exception as error:
        result.set_exception(error)
