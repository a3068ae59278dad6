"""Every driver call goes through here, for its deadline, its metrics and its share of the API."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

import structlog

from autoscalerd.fleet.backoff import jittered_delay
from autoscalerd.model.problems import ConfigError
from autoscalerd.providers import (
    Capabilities,
    Driver,
    Failures,
    Misconfigured,
    OutcomeUnknown,
    ProviderError,
    Throttled,
)
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.tasks import Tasks
from autoscalerd.telemetry.meter import Meter

log = structlog.get_logger()
T = TypeVar("T")

_FIRST_THROTTLE_S = 1.0
_LONGEST_THROTTLE_S = 30.0


class NotPermitted(Throttled):
    """The call was not made, because we are not the one that may act."""


@dataclass(slots=True)
class _Operation:
    """Clouds limit each kind of call on its own, and a slow kind must not hold up the others."""

    busy: int = 0
    throttles: int = 0  # in a row
    closed_until: float = 0.0


class ProviderClient:
    def __init__(
        self, driver: Driver, clock: Clock, rng: Random, meter: Meter, tasks: Tasks
    ) -> None:
        self.driver = driver
        self.may_write: Callable[[], bool] = lambda: False
        self._clock = clock
        self._rng = rng
        self._meter = meter
        self._tasks = tasks
        self._lanes: defaultdict[str, _Operation] = defaultdict(_Operation)

    @property
    def capabilities(self) -> Capabilities:
        return self.driver.capabilities

    def free_slots(self, operation: str) -> int:
        """How many such writes may start now. They never queue, so none acts on an old view."""
        lane = self._lanes[operation]
        if lane.closed_until > self._clock.now() or not self.may_write():
            return 0
        return max(0, (1 if lane.throttles else self.capabilities.concurrent_writes) - lane.busy)

    def begin(
        self,
        operation: str,
        work: Coroutine[Any, Any, None],
        then: Callable[[], None] = lambda: None,
    ) -> None:
        """Run `work` in one of the operation's slots, and call `then` once the slot is free."""
        lane = self._lanes[operation]
        lane.busy += 1

        def release(task: asyncio.Task[None]) -> None:
            lane.busy -= 1
            if not task.cancelled():
                then()

        self._tasks.spawn(operation, work).add_done_callback(release)

    async def read(
        self, operation: str, call: Callable[[Driver], Awaitable[T]], timeout_s: float | None = None
    ) -> T:
        """Raises only ProviderError."""
        started = self._clock.now()
        try:
            result = await self._translate_errors(
                operation, call, timeout_s or self.capabilities.call_timeout_s
            )
        except ProviderError as error:
            self._finished(operation, started, error)
            raise
        self._finished(operation, started, None)
        return result

    async def write(self, operation: str, call: Callable[[Driver], Awaitable[T]]) -> T:
        if not self.may_write():
            raise NotPermitted("this daemon may not act now")
        return await self.read(operation, call)

    async def write_batch(
        self, operation: str, ids: Sequence[str], call: Callable[[Driver], Awaitable[Failures]]
    ) -> Failures:
        try:
            failures = await self.write(operation, call)
        except ProviderError as error:
            return dict.fromkeys(ids, error)
        if throttled := next((e for e in failures.values() if isinstance(e, Throttled)), None):
            self._slow_down(operation, throttled)
        return failures

    def replace_driver(self, driver: Driver) -> None:
        old, self.driver = self.driver, driver
        self._tasks.spawn("close the last driver", _close_after_its_calls(old))

    async def _translate_errors(
        self, operation: str, call: Callable[[Driver], Awaitable[T]], timeout_s: float
    ) -> T:
        try:
            async with asyncio.timeout(timeout_s):
                return await call(self.driver)
        except ProviderError:
            raise
        except ConfigError as error:
            raise Misconfigured(str(error)) from error
        except TimeoutError as error:
            raise OutcomeUnknown(f"{operation} got no answer in {timeout_s:g} s") from error
        except Exception as error:
            log.exception("the driver failed", operation=operation)
            raise OutcomeUnknown(f"{operation} failed with {type(error).__name__}") from error

    def _finished(self, operation: str, started: float, error: ProviderError | None) -> None:
        seconds = self._clock.now() - started
        self._meter.provider_called(operation, seconds, error.code.value if error else None)
        lane = self._lanes[operation]
        if isinstance(error, Throttled):
            self._slow_down(operation, error)
        elif lane.closed_until <= self._clock.now():
            lane.throttles = 0

    def _slow_down(self, operation: str, error: Throttled) -> None:
        lane, now = self._lanes[operation], self._clock.now()
        if lane.closed_until <= now:
            lane.throttles += 1
            delay = jittered_delay(
                self._rng, lane.throttles, _FIRST_THROTTLE_S, _LONGEST_THROTTLE_S
            )
            lane.closed_until = now + max(delay, error.retry_after_s)


async def _close_after_its_calls(driver: Driver) -> None:
    try:
        await asyncio.sleep(driver.capabilities.call_timeout_s)
    finally:
        await driver.close()
