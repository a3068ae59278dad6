"""Caps and times out connections, so that clients cannot use up the daemon's open files."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from aiohttp import web
from aiohttp.typedefs import Handler

MAX_CONNECTIONS = 128
MAX_REQUESTS = 64  # at once; the other connections leave room for a health check
TIMEOUT_S = 50.0  # to send a request, and again to take its reply and send the next
_HEALTH_PATHS = ("/healthz", "/readyz")


class Connections:
    """Past the cap, a new connection takes the place of the one that has been silent longest."""

    def __init__(self) -> None:
        self._timers: dict[asyncio.Transport, asyncio.TimerHandle] = {}  # longest silent first
        self._in_request: set[asyncio.Transport] = set()

    def admit(self, make_handler: Callable[[], asyncio.Protocol]) -> asyncio.Protocol:
        """For `create_server`."""
        return _Handover(make_handler(), self._opened)

    @web.middleware
    async def track(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        transport = request.transport
        if transport is None or transport.is_closing():
            raise web.HTTPRequestTimeout
        self._restart_timer(transport)
        if request.path in _HEALTH_PATHS:
            return await handler(request)
        if len(self._in_request) >= MAX_REQUESTS:
            raise web.HTTPServiceUnavailable(text="too many requests", headers={"Retry-After": "1"})
        self._in_request.add(transport)
        try:
            response = await handler(request)
            with suppress(ConnectionError):
                await response.prepare(request)
                await response.write_eof()  # a slow reader counts until it has the whole reply
            return response
        finally:
            self._in_request.discard(transport)

    def close(self) -> None:
        for transport in list(self._timers):
            self._drop(transport)

    def _opened(self, transport: asyncio.Transport) -> None:
        for closed in [t for t in self._timers if t.is_closing() and not t.get_write_buffer_size()]:
            self._timers.pop(closed).cancel()
        if len(self._timers) >= MAX_CONNECTIONS:
            self._drop(next(t for t in self._timers if t not in self._in_request))
        self._restart_timer(transport)

    def _restart_timer(self, transport: asyncio.Transport) -> None:
        if timer := self._timers.pop(transport, None):
            timer.cancel()
        loop = asyncio.get_running_loop()
        self._timers[transport] = loop.call_later(TIMEOUT_S, self._drop, transport)

    def _drop(self, transport: asyncio.Transport) -> None:
        self._timers.pop(transport).cancel()
        transport.abort()


class _Handover(asyncio.Protocol):
    """Tells of a new connection, which aiohttp does not, and leaves the rest to aiohttp."""

    def __init__(
        self, handler: asyncio.Protocol, on_open: Callable[[asyncio.Transport], None]
    ) -> None:
        self._handler = handler
        self._on_open = on_open

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.set_protocol(self._handler)
        self._handler.connection_made(transport)
        self._on_open(cast(asyncio.Transport, transport))
