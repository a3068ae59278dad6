"""The daemon's HTTP server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from autoscalerd.model.status import StatusSource
from autoscalerd.telemetry.metrics import CONTENT_TYPE, Metrics
from autoscalerd.web.page import page_routes
from autoscalerd.web.replies import json_reply, number, status_reply
from autoscalerd.web.timeline import Timeline

MAX_EVENTS = 1000
_SHUTDOWN_S = 1.0
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
}


@asynccontextmanager
async def serve(source: StatusSource, metrics: Metrics, host: str, port: int) -> AsyncIterator[int]:
    """Yields the bound port. Raises OSError if it cannot bind."""
    app, timeline = web.Application(), Timeline()
    app.add_routes(_routes(source, metrics))
    app.add_routes(page_routes(source, timeline))
    app.on_response_prepare.append(_add_headers)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_SHUTDOWN_S)
    await runner.setup()
    sampling = asyncio.create_task(timeline.follow(source), name="sample the status")
    try:
        await web.TCPSite(runner, host, port).start()
        yield runner.addresses[0][1]
    finally:
        sampling.cancel()
        await runner.cleanup()


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _routes(source: StatusSource, metrics: Metrics) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/metrics")
    async def scrape(request: web.Request) -> web.Response:
        body = metrics.render(source.status())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    @routes.get("/healthz")
    async def live(request: web.Request) -> web.Response:
        health = source.health()
        return json_reply(health, 200 if health.live else 503)

    @routes.get("/readyz")
    async def ready(request: web.Request) -> web.Response:
        health = source.health()
        return json_reply(health, 200 if health.ready else 503)

    @routes.get("/api/v1/status")
    async def status(request: web.Request) -> web.Response:
        return status_reply(source.status())

    @routes.get("/api/v1/events")
    async def events(request: web.Request) -> web.Response:
        after = number(request, "after", 0) if "after" in request.query else None
        limit = number(request, "limit", 100, MAX_EVENTS)
        return json_reply({"events": source.events(after, limit)})

    return routes
