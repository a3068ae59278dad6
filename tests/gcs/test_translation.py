"""Between the wire and our model."""

import json
import math

import pytest
from google.protobuf.json_format import MessageToDict, ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.decode import decode_legacy_floor, decode_state
from autoscalerd.gcs.encode import (
    encode_floor,
    encode_gang,
    encode_report,
    encode_request,
)
from autoscalerd.model.cluster import BootingNode, FailedLaunch, RayStatus, Report, RequestedNodes
from autoscalerd.model.demand import Demand, Gang, GangBundle, Request, Shape, Topology
from autoscalerd.model.selectors import parse_selector


def decode(**fields):
    return decode_state(ParseDict(fields, wire.ClusterResourceState()))


def fields(message):
    return MessageToDict(message, preserving_proto_field_name=True)


def tuples(strategy, **sizes):
    return st.lists(strategy, max_size=3, **sizes).map(tuple)


expressions = st.sampled_from(["a", "!a", "in(a,b)", "!in(b,a)"])
selectors = st.dictionaries(st.sampled_from("xy"), expressions).map(parse_selector)
amounts = st.sampled_from([0, 0.0001, 0.3333, 0.57, 1, 2**40])
quantities = st.dictionaries(st.sampled_from(["CPU", "GPU", "memory"]), amounts)
shapes = st.builds(Shape.of, quantities, tuples(selectors))
requests = tuples(st.builds(Request, shapes, st.integers(1, 10**9)))
groups = st.sampled_from(["", "_PG_1"])
bundles = tuples(st.builds(GangBundle, shapes, groups, groups), min_size=1)
topologies = st.none() | st.builds(Topology, st.just("rack"), selectors)
gangs = tuples(st.builds(Gang, st.just("1:PACK|PENDING"), bundles, topologies))


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.builds(Demand, requests, gangs, requests))
def test_demand_comes_back_as_it_was_sent(demand):
    state = wire.ClusterResourceState(
        pending_resource_requests=map(encode_request, demand.requests),
        pending_gang_resource_requests=map(encode_gang, demand.gangs),
        cluster_resource_constraints=[encode_floor(demand.floor)],
    )
    assert decode_state(state).demand == demand


def test_a_node_is_read_in_fixed_point_and_one_of_unknown_status_is_busy():
    node = {"total_resources": {"CPU": 2, "GPU": 0}, "available_resources": {"CPU": 0.57}}
    node |= {"dynamic_labels": {"_PG_1": ""}, "idle_duration_ms": 1500, "status": 9}
    (read,) = decode(node_states=[node]).nodes
    assert (read.total, read.available) == ({"CPU": 20_000}, {"CPU": 5700})
    assert (read.status, read.idle_s, read.group_labels) == (RayStatus.RUNNING, 1.5, {"_PG_1"})


def test_the_ways_that_ray_spells_one_shape_are_read_as_equal():
    def shape(*selectors):
        request = {"resources_bundle": {"CPU": 1}, "label_selectors": list(selectors)}
        return decode(pending_resource_requests=[{"request": request}]).demand.requests[0].shape

    def not_in(*values):
        return {"label_constraints": [{"label_key": "z", "operator": 2, "label_values": [*values]}]}

    assert shape({}) == shape() == Shape.of({"CPU": 1})
    assert shape(not_in("b", "a")) == shape(not_in("a", "b"))
    assert str(shape(not_in("b", "a"), {})) == "{CPU: 1} on z=!in(a,b), else any node"


def test_a_group_is_read_from_the_older_field_when_there_is_no_other():
    apart = [{"anti_affinity": {"label_name": "_PG_1"}}]
    bundle = {"resources_bundle": {"GPU": 1}, "placement_constraints": apart}
    (gang,) = decode(pending_gang_resource_requests=[{"requests": [bundle] * 2}]).demand.gangs
    assert gang.bundles == (GangBundle(Shape.of({"GPU": 1}), anti_affinity="_PG_1"),) * 2


@pytest.mark.parametrize(("amount", "read"), [(-1, 0), (math.nan, 0), (math.inf, 1e15)])
def test_an_amount_that_makes_no_sense_does_not_stop_the_reading(amount, read):
    bundle, state = {"CPU": amount, "GPU": 1}, wire.ClusterResourceState()
    floor = state.cluster_resource_constraints.add()
    floor.resource_requests.add(request={"resources_bundle": bundle}, count=1)
    expected = (Request(Shape.of({"CPU": read, "GPU": 1}), 1),)
    assert decode_state(state).demand.floor == expected
    assert decode_legacy_floor(json.dumps([bundle]).encode()) == expected


@pytest.mark.parametrize(
    "value", [None, b"\xff", b"7", b"[7]", b'[{"CPU": "x"}]', pytest.param(b"[" * 10**5, id="deep")]
)
def test_nonsense_in_the_legacy_floor_asks_for_nothing(value):
    assert decode_legacy_floor(value) == ()


def test_a_report_has_what_ray_status_shows():
    report = Report(
        requested=(RequestedNodes("cpu", "m5", 2, 10.5),),
        booting=(BootingNode("cpu", "m5", "i-1", "10.0.0.1", "setting up"),),
        failed=(FailedLaunch("cpu", "m5", 3, "no capacity", 20.5, 30.5),),
        infeasible_shapes=(Shape.of({"CPU": 64}),),
    )
    kind = {"ray_node_type_name": "cpu", "instance_type_name": "m5"}
    assert fields(encode_report(report)) == {
        "pending_instance_requests": [{**kind, "count": 2, "request_ts": "10"}],
        "pending_instances": [
            {**kind, "instance_id": "i-1", "ip_address": "10.0.0.1", "details": "setting up"}
        ],
        "failed_instance_requests": [
            {**kind, "count": 3, "reason": "no capacity", "start_ts": "20", "failed_ts": "30"}
        ],
        "infeasible_resource_requests": [{"resources_bundle": {"CPU": 64}}],
    }


def test_a_later_read_shows_all_that_has_changed_on_a_node():
    state = wire.ClusterResourceState()
    node = state.node_states.add(node_id=b"1", instance_id="i-1", total_resources={"CPU": 2})
    earlier = decode_state(state).nodes
    node.status, node.idle_duration_ms = wire.DRAINING, 5
    node.total_resources["bundle"] = node.available_resources["CPU"] = 1
    node.labels["rack"] = node.dynamic_labels["group"] = "a"
    node.node_activity.append("busy")
    assert decode_state(state, earlier) == decode_state(state)
