import json
from dataclasses import asdict

import aiohttp
import pytest

from autoscalerd.model.reasons import Code, Reason
from autoscalerd.telemetry.metrics import Metrics
from autoscalerd.web.server import serve
from tests.web.sample import Source, sample_status


@pytest.fixture
def source():
    return Source()


@pytest.fixture
async def client(source):
    async with (
        serve(source, Metrics(), "127.0.0.1", 0) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):
        yield session


async def get(client, path):
    async with client.get(path) as reply:
        return reply.status, await reply.json()


@pytest.mark.parametrize("nodes", [0, 1, 500, 1201])
async def test_the_status_is_served_whole_under_its_field_names(client, source, nodes):
    source.change(nodes=sample_status(nodes).nodes[:nodes])
    expected = json.loads(json.dumps(asdict(source.current)))
    assert await get(client, "/api/v1/status") == (200, expected)


async def test_a_time_that_never_comes_is_null(client, source):
    source.current.nodes[0].leaves_at = float("inf")
    assert (await get(client, "/api/v1/status"))[1]["nodes"][0]["leaves_at"] is None


async def test_health_and_readiness_fail_apart_and_say_why(client, source):
    async def codes():
        return [(await get(client, path))[0] for path in ("/healthz", "/readyz")]

    assert await codes() == [200, 200]
    source.change_health(ready=False, problems=[Reason(Code.GCS_UNREACHABLE, "no answer")])
    assert await codes() == [200, 503]
    _, body = await get(client, "/readyz")
    assert body["problems"] == [{"code": "gcs_unreachable", "detail": "no answer"}]
    source.change_health(live=False)
    assert await codes() == [503, 503]


async def test_events_come_from_the_end_or_past_an_id(client, source):
    async def ids(query):
        return [event["id"] for event in (await get(client, f"/api/v1/events{query}"))[1]["events"]]

    for _ in range(5):
        source.record()
    assert await ids("") == [1, 2, 3, 4, 5]
    assert await ids("?limit=2") == [4, 5]
    assert await ids("?after=0&limit=2") == [1, 2]
    assert await ids("?after=5") == []


@pytest.mark.parametrize("query", ["limit=x", "limit=-1", "limit=1001", "after=", f"after={2**63}"])
async def test_a_bad_parameter_is_named(client, query):
    status, body = await get(client, f"/api/v1/events?{query}")
    assert status == 400
    assert body["error"].startswith(query.partition("=")[0] + " must be")


async def test_metrics_are_in_the_text_format(client):
    async with client.get("/metrics") as reply:
        assert reply.headers["Content-Type"].startswith("text/plain; version=0.0.4")
        assert "autoscalerd_ready 1.0" in await reply.text()


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
async def test_nothing_can_be_written(client, method):
    async with client.request(method, "/api/v1/status") as reply:
        assert reply.status == 405


async def test_a_port_in_use_raises_and_a_closed_one_is_free(source):
    async with serve(source, Metrics(), "127.0.0.1", 0) as port:
        with pytest.raises(OSError, match="in use"):
            async with serve(source, Metrics(), "127.0.0.1", port):
                pass
    async with serve(source, Metrics(), "127.0.0.1", port) as again:
        assert again == port
