"""The client on real gRPC, against a stand-in for the GCS."""

import json
import os
from contextlib import aclosing
from dataclasses import replace
from types import SimpleNamespace

import pytest

from autoscalerd.gcs import client as client_module
from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.client import LEGACY_FLOOR_KEY, GcsClient
from autoscalerd.gcs.encode import encode_floor
from autoscalerd.gcs.protocol import GcsError, GcsUnreachable, HeadReplaced
from autoscalerd.gcs.rivals import NEW_TRACE_S, SILENCE_S
from autoscalerd.model.cluster import Report, RequestedNodes, UserMessage
from autoscalerd.model.demand import Request, Shape
from autoscalerd.model.requests import FloorRequest
from autoscalerd.model.workloads import Actor
from tests.support.fake_gcs import WRITES

REPORT = Report(requested=(RequestedNodes("cpu", "m5", 2, 0),))


@pytest.fixture
def after(client, monkeypatch):
    """Moves the client's clock on, and reads."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(client_module, "time", clock)

    async def read(seconds):
        clock.now += seconds
        return (await client.read()).state

    return read


async def test_looking_writes_nothing(gcs, client):
    head = await client.connect()
    assert (head.cluster_id, head.session_name) == (gcs.cluster_id.hex(), "session_fake")
    assert head.ray_version == "2.61.0"
    assert [node.is_head for node in (await client.read()).state.nodes] == [True]
    assert not await client.someone_else_reports()
    assert gcs.calls.keys().isdisjoint(WRITES)


async def test_every_call_has_a_deadline(gcs, client, after):
    gcs.add_node("i-1", "cpu", {"CPU": 1})
    await after(0)
    await client.drain_idle((await after(0)).nodes[1], "idle")
    await client.announce("127.0.0.1:1")
    await client.report(REPORT)
    await client.tell_users([UserMessage("Hello.")], "127.0.0.1")
    await client.kv_delete("key")
    await client.evict_actor(Actor(bytes(16), "Counter", restartable=True))
    await client.sample_workloads()
    assert gcs.deadlines_s.keys() >= {*WRITES, "GetClusterResourceState", "GetClusterStatus"}
    assert max(gcs.deadlines_s.values()) < 60


async def test_a_silent_head_is_an_error_and_the_client_recovers(gcs, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(client_module, "_READ_TIMEOUT_S", 0.2)
        gcs.unanswered = {"GetClusterStatus"}
        with pytest.raises(GcsUnreachable, match=r"no answer in 0\.2 s"):
            await client.read()
    gcs.unanswered = set()
    assert (await client.read()).state.nodes


async def test_a_reply_may_be_larger_than_grpcs_default_limit(gcs, client):
    for index in range(1000):
        gcs.add_node(f"i-{index}", "cpu", {"CPU": 1}, labels={"notes": "x" * 6000})
    assert gcs.state.ByteSize() > 5 * 2**20
    assert len((await client.read()).state.nodes) == 1001


@pytest.mark.parametrize("method", ["GetClusterId", "CheckAlive", "GetClusterStatus"])
async def test_a_garbled_reply_is_a_gcs_error(gcs, client, method):
    setattr(gcs, method, lambda _: SimpleNamespace(SerializeToString=lambda: b"\xff\xff"))
    with pytest.raises(GcsError, match="cannot be read"):
        await client.connect()
        await client.read()


async def test_nothing_reaches_a_new_head_until_we_connect_again(gcs, client):
    gcs.cluster_id = os.urandom(28)
    for call in (client.read, lambda: client.report(REPORT)):
        with pytest.raises(HeadReplaced):
            await call()
    assert gcs.report is None
    assert (await client.connect()).cluster_id == gcs.cluster_id.hex()
    assert (await client.read()).state.nodes


async def test_drains_that_would_harm_the_head_are_never_sent(gcs, client):
    gcs.add_node("i-1", "cpu", {"CPU": 1})
    head, worker = (await client.read()).state.nodes
    for node in (head, replace(worker, node_id=worker.node_id.hex().encode())):
        with pytest.raises(GcsError, match="only a worker"):
            await client.drain_idle(node, "idle")
        with pytest.raises(GcsError, match="only a worker"):
            await client.drain_preempted(node, "notice", 1)
    assert "DrainNode" not in gcs.calls


async def test_a_drain_gives_its_reason_and_returns_rays_refusal(gcs, client):
    gcs.add_node("idle", "cpu", {"CPU": 1})
    gcs.add_node("busy", "cpu", {"CPU": 1}, busy=True)
    _, idle, busy = (await client.read()).state.nodes
    assert await client.drain_idle(idle, "idle") is None
    assert await client.drain_idle(busy, "idle") == "the node is no longer idle"
    await client.drain_preempted(busy, "notice", 1)
    assert gcs.drains == [("idle", 1), ("busy", 1), ("busy", 2)]


async def test_our_report_replaces_one_with_a_high_version(gcs, client):
    gcs.report = wire.AutoscalingState(autoscaler_state_version=500)
    await client.read()
    await client.report(REPORT)
    assert gcs.report.pending_instance_requests[0].count == 2
    assert gcs.report.autoscaler_state_version == 500


async def test_a_failed_lookup_is_not_a_missing_key(gcs, client):
    assert await client.kv_get("lease") is None
    assert await client.kv_put("lease", b"a", overwrite=False)
    assert not await client.kv_put("lease", b"b", overwrite=False)
    assert await client.kv_get("lease") == b"a"
    gcs.InternalKVGet = lambda _: wire.InternalKVGetReply(status={"code": 5, "message": "no store"})
    with pytest.raises(GcsError, match="no store"):
        await client.kv_get("lease")


async def test_the_later_of_the_two_places_for_a_floor_wins(gcs, after):
    cpus, gpus = (Request(Shape.of({"CPU": 1}), 2),), (Request(Shape.of({"GPU": 1}), 1),)
    gcs.kv[b"", LEGACY_FLOOR_KEY.encode()] = json.dumps([{"CPU": 1}] * 2).encode()
    assert (await after(1)).demand.floor == cpus
    gcs.state.cluster_resource_constraints.append(encode_floor(gpus))
    assert (await after(1)).demand.floor == gpus
    gcs.kv[b"", LEGACY_FLOOR_KEY.encode()] = b"[]"
    assert (await after(1)).demand.floor == ()


async def test_an_operators_floor_outlasts_rays_until_it_expires(gcs, client, after):
    cpus, gpus = Request(Shape.of({"CPU": 1}), 2), Request(Shape.of({"GPU": 1}), 1)
    await client.requests.add(FloorRequest("f", 0, (cpus,), expires_at=10))
    gcs.state.cluster_resource_constraints.append(encode_floor([gpus]))
    assert set((await after(1)).demand.floor) == {cpus, gpus}
    gcs.state.cluster_resource_constraints[0].Clear()
    assert (await after(0.2)).demand.floor == (cpus,)
    assert (await after(10)).demand.floor == ()


async def test_what_earlier_autoscalers_left_is_deleted_when_we_take_charge(gcs, client):
    left = {
        (b"__autoscaler", b"__autoscaler_cluster_config"): b"...",
        (b"", b"__autoscaling_error"): b"The autoscaler failed",
        (b"", b"__autoscaling_status"): b"{}",
    }
    gcs.kv |= left
    await client.announce(None)
    assert gcs.kv.keys().isdisjoint(left)


def as_ray_v1(gcs, number):
    gcs.kv[b"", b"__autoscaling_status"] = json.dumps({"time": number}).encode()


def as_ray_v2(gcs, number):
    gcs.report = wire.AutoscalingState(autoscaler_state_version=number)


@pytest.mark.parametrize("write", [as_ray_v1, as_ray_v2])
async def test_rays_autoscaler_counts_while_it_writes_and_not_for_ever(gcs, client, after, write):
    for number in range(1, 10):
        write(gcs, number)
        await after(5)
        assert "--no-monitor" in await client.find_rival()
    await after(SILENCE_S - 1)
    assert await client.find_rival()
    await after(2)
    assert await client.find_rival() is None


async def test_what_a_dead_autoscaler_left_holds_us_back_only_briefly(gcs, client, after):
    gcs.kv[b"", b"AutoscalerMetricsAddress"] = b"127.0.0.1:44217"
    assert await client.find_rival()
    await after(NEW_TRACE_S + 1)
    assert await client.find_rival() is None


async def test_neither_we_nor_another_daemon_are_taken_for_rays_autoscaler(gcs, client, after):
    await client.announce("127.0.0.1:44217")
    await client.report(REPORT)
    await after(1)
    assert not await client.someone_else_reports()
    assert gcs.kv[b"__autoscaler", b"__autoscaler_v2_enabled"] == b"1"
    async with aclosing(GcsClient(gcs.address)) as other:
        await other.connect()
        assert await other.find_rival() is None
        assert await other.someone_else_reports()
