"""`request_cluster_resources`, as the GCS receives it."""

import pytest

from autoscalerd import sdk
from autoscalerd.gcs.wire_pb2 import LABEL_OPERATOR_IN, LABEL_OPERATOR_NOT_IN

CPU = {"resources": {"CPU": 1}}


def stored(gcs):
    (floor,) = gcs.state.cluster_resource_constraints
    return floor.resource_requests


def counts(gcs):
    return [(dict(entry.request.resources_bundle), entry.count) for entry in stored(gcs)]


async def test_equal_shapes_become_counts_however_they_are_written(gcs):
    bundles = [
        {"resources": {"CPU": 1, "GPU": 0.5}, "label_selector": {"a": "in(x,y)", "b": "z"}},
        CPU,
        {"label_selector": {"b": "in(z)", "a": "in(y, x)"}, "resources": {"GPU": 0.5, "CPU": 1.0}},
        {"resources": {"CPU": 1, "GPU": 0}, "label_selector": {}},
        {**CPU, "label_selector": None},
        {**CPU, "label_selector": {"a": "x"}},
    ]
    await sdk.request_cluster_resources(gcs.address, bundles)
    assert counts(gcs) == [({"CPU": 1, "GPU": 0.5}, 2), ({"CPU": 1}, 3), ({"CPU": 1}, 1)]


async def test_a_generator_may_refill_one_dict(gcs):
    def bundles():
        bundle = {"resources": {}}
        yield bundle
        for cpus in (1, 2, 2):
            bundle["resources"]["CPU"] = cpus
            yield bundle

    await sdk.request_cluster_resources(gcs.address, bundles())
    assert counts(gcs) == [({}, 1), ({"CPU": 1}, 1), ({"CPU": 2}, 2)]


@pytest.mark.parametrize(
    ("expression", "operator", "values"),
    [
        ("a", LABEL_OPERATOR_IN, ["a"]),
        ("!a", LABEL_OPERATOR_NOT_IN, ["a"]),
        ("in(a,b)", LABEL_OPERATOR_IN, ["a", "b"]),
        ("!in(b, a)", LABEL_OPERATOR_NOT_IN, ["a", "b"]),
        ("india", LABEL_OPERATOR_IN, ["india"]),
    ],
)
async def test_each_form_of_selector(gcs, expression, operator, values):
    await sdk.request_cluster_resources(gcs.address, [{**CPU, "label_selector": {"k": expression}}])
    (selector,) = stored(gcs)[0].request.label_selectors
    sent = [(c.label_key, c.operator, c.label_values) for c in selector.label_constraints]
    assert sent == [("k", operator, values)]


def test_a_request_replaces_the_last_and_an_empty_one_clears_it(gcs):
    sdk.request_cluster_resources_sync(gcs.address, [CPU] * 100_000)
    assert counts(gcs) == [({"CPU": 1}, 100_000)]
    sdk.request_cluster_resources_sync(gcs.address, [{"resources": {"GPU": 0.0001}}])
    assert counts(gcs) == [({"GPU": 0.0001}, 1)]
    sdk.request_cluster_resources_sync(gcs.address, [])
    assert counts(gcs) == []


BAD_AMOUNTS = (-1, "2", None, True, float("nan"), float("inf"), 10**400, 0.00001, [1])
BAD_EXPRESSIONS = ("in(a", "in()", "in(a,,b)", "!!a", "a,b", "notin(a)")


@pytest.mark.parametrize(
    ("bundle", "message"),
    [
        (None, 'must be {"resources"'),
        ({"CPU": 1}, 'must be {"resources"'),
        ({**CPU, "labels": {"a": "b"}}, 'optional "label_selector"'),
        ({"resources": [("CPU", 1)]}, "must be mappings"),
        ({**CPU, "label_selector": []}, "must be mappings"),
        ({"resources": {"": 1}}, "not a resource's name"),
        ({"resources": {4: 1}}, "not a resource's name"),
        ({**CPU, "label_selector": {"k": 1}}, "maps names to strings"),
        *(({"resources": {"GPU": n}}, "GPU must be 0, or a number") for n in BAD_AMOUNTS),
        *(({**CPU, "label_selector": {"k": e}}, "is not one of") for e in BAD_EXPRESSIONS),
    ],
)
def test_a_bad_bundle_is_named_and_nothing_is_sent(gcs, bundle, message):
    with pytest.raises(ValueError, match=r"^bundle 1: ") as caught:
        sdk.request_cluster_resources_sync(gcs.address, [CPU, bundle])
    assert message in str(caught.value)
    assert not gcs.calls


@pytest.mark.parametrize("to_request", [CPU, {}, "", None, 4])
def test_what_is_not_a_list_does_not_clear_the_request(gcs, to_request):
    with pytest.raises(ValueError, match="must be a list of bundles"):
        sdk.request_cluster_resources_sync(gcs.address, to_request)
    assert not gcs.calls
