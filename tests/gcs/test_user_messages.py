"""Messages on their way to drivers and to a stand-in for the dashboard."""

import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.protocol import GcsError
from autoscalerd.model.cluster import UserMessage

MESSAGES = [UserMessage("Adding 1 node."), UserMessage("Warning: blocked.", is_warning=True)]
URL_KEY = (b"dashboard", b"webui:url")


@pytest.fixture
async def dashboard(gcs):
    async def report_events(request):
        server.posts.append(await request.json())
        return web.Response(status=server.status)

    app = web.Application()
    app.router.add_post("/report_events", report_events)
    async with Server(app) as server:
        server.posts, server.status = [], 200
        gcs.kv[URL_KEY] = f"127.0.0.1:{server.port}".encode()
        yield server


def printed(gcs):
    return [(event["severity"], event["message"]) for event in map(json.loads, gcs.driver_lines)]


async def test_drivers_and_the_dashboard_get_the_same_events(gcs, client, dashboard):
    await client.tell_users(MESSAGES, "127.0.0.1")
    assert printed(gcs) == [("INFO", "Adding 1 node."), ("WARNING", "Warning: blocked.")]
    assert dashboard.posts == [gcs.driver_lines]


async def test_an_older_ray_is_reached_under_the_services_earlier_name(gcs, client):
    gcs.publisher = "InternalPubSubGcsService"
    await client.tell_users(MESSAGES, "127.0.0.1")
    assert len(printed(gcs)) == 2


@pytest.mark.parametrize("change", ["another service", "no definitions"])
async def test_nothing_is_published_to_a_ray_that_we_cannot_make_out(gcs, client, change):
    if change == "another service":
        gcs.publisher = "FuturePubSubService"
    else:
        gcs.ServerReflectionInfo = lambda _: wire.ServerReflectionResponse()
    with pytest.raises(GcsError, match="the head's Ray"):
        await client.tell_users(MESSAGES, "127.0.0.1")
    assert "GcsPublish" not in gcs.calls


@pytest.mark.parametrize("address", [b"", b"\xff", b"no port"])
async def test_without_a_dashboard_drivers_are_still_told(gcs, client, dashboard, address):
    gcs.kv[URL_KEY] = address
    await client.tell_users(MESSAGES, "127.0.0.1")
    assert (len(printed(gcs)), dashboard.posts) == (2, [])


async def test_a_failing_dashboard_is_no_error(gcs, client, dashboard):
    dashboard.status = 500
    await client.tell_users(MESSAGES, "127.0.0.1")
    await dashboard.close()
    await client.tell_users(MESSAGES, "127.0.0.1")
    assert (len(printed(gcs)), len(dashboard.posts)) == (4, 1)


async def test_another_machines_loopback_is_not_taken_for_ours(gcs, client, dashboard):
    await client.tell_users(MESSAGES, "192.0.2.1")
    assert (len(printed(gcs)), dashboard.posts) == (2, [])
