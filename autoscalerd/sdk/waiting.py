"""How long the SDK's calls wait, and how their blocking twins do."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from autoscalerd.gcs.protocol import GcsUnreachable

T = TypeVar("T")

DEFAULT_TIMEOUT_S = 10.0
_LONGEST_TIMEOUT_S = 86_400


def check_seconds(name: str, value: object, most: int) -> None:
    if not isinstance(value, int | float) or not 0 < value <= most:
        limits = f"above 0 and at most {most}"
        raise ValueError(f"{name} must be a number of seconds, {limits}, not {value!r}")


@asynccontextmanager
async def within(timeout_s: float, address: str) -> AsyncIterator[None]:
    check_seconds("timeout", timeout_s, _LONGEST_TIMEOUT_S)
    try:
        async with asyncio.timeout(timeout_s):
            yield
    except TimeoutError:
        raise GcsUnreachable(f"the GCS at {address} gave no answer in {timeout_s:g} s") from None


def block_on(call: Coroutine[Any, Any, T]) -> T:
    # In a thread of its own, since the caller's may be running a loop, as a notebook's is.
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, call).result()
