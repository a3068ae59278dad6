"""Limits that leave room for only some ways to launch."""

import pytest

from autoscalerd.model.demand import Topology
from tests.planner.problems import SOLD_OUT, gang, kind, node, shape, solve, unmet, want

SMALL = kind("small", 0.1, {"CPU": 4})
LARGE = kind("large", 2.0, {"CPU": 64})
ONE_GPU = kind("one", 1.0, {"CPU": 4, "GPU": 1})
FOUR_GPUS = kind("four", 5.0, {"CPU": 16, "GPU": 4})


def test_a_node_limit_is_spent_on_large_nodes():
    requests = want(1000, {"CPU": 3}), want(1000, {"CPU": 4})
    assert solve([SMALL, LARGE], *requests, limits={"max_workers": 2}).launch_counts() == {
        "large": 2
    }


def test_a_node_limit_is_spent_on_large_nodes_for_unlike_work_too():
    requests = want(1000, {"CPU": 4}), want(1000, {"GPU": 1})
    result = solve([SMALL, LARGE, ONE_GPU, FOUR_GPUS], *requests, limits={"max_workers": 2})
    assert result.launch_counts() == {"four": 2}
    assert [entry.count for entry in result.unmet] == [992, 992]


def test_a_node_limit_serves_as_many_groups_as_large_nodes_hold():
    groups = [gang("PACK", shape({"CPU": 4})) for _ in range(100)]
    result = solve([SMALL, LARGE], gangs=groups, limits={"max_workers": 4})
    assert (result.launch_counts(), len(result.unmet)) == ({"large": 4}, 36)


def test_a_mixed_group_gets_the_one_node_that_holds_all_of_it():
    group = gang("PACK", *[shape({"GPU": 1, "CPU": 1})] * 4, shape({"CPU": 8}))
    result = solve([LARGE, ONE_GPU, FOUR_GPUS], gangs=[group], limits={"max_workers": 4})
    assert result.launch_counts() == {"four": 1}


def test_a_group_takes_a_lower_priority_rather_than_go_without():
    preferred = kind("preferred", 0.1, {"CPU": 4}, priority=1)
    group = gang("PACK", *[shape({"CPU": 4})] * 8)
    result = solve([preferred, LARGE], gangs=[group], limits={"max_workers": 2})
    assert result.launch_counts() == {"large": 1}


def test_nothing_is_saved_up_for_work_that_the_minimums_leave_no_budget_for():
    base = kind("base", 1.0, {"CPU": 1}, min_workers=1)
    dear = kind("dear", 4.5, {"GPU": 1})
    result = solve(
        [base, dear],
        want(1, {"GPU": 1}),
        want(2, {"CPU": 1}),
        nodes=[node(base)],
        limits={"max_price_per_hour": 5},
        starved_s={shape({"GPU": 1}): 200},
    )
    assert result.launch_counts() == {"base": 2}


@pytest.mark.parametrize(
    ("backoffs", "code"), [({}, "max_workers"), ({"a": SOLD_OUT}, "backed_off")]
)
def test_a_group_that_fits_no_one_domain_is_told_what_holds_a_domain_back(backoffs, code):
    zones = [kind(z, 1.0, {"CPU": 1}, labels={"zone": z}, max_workers=2) for z in "ab"]
    group = gang("STRICT_SPREAD", *[shape({"CPU": 1})] * 3, topology=Topology("zone"))
    assert unmet(solve(zones, gangs=[group], backoffs=backoffs)) == {"gang/0": (1, code)}


def test_the_floor_gets_the_one_node_allowed_when_that_holds_the_work_too():
    result = solve(
        [SMALL, LARGE], want(1, {"CPU": 1}), floor=[want(1, {"CPU": 32})], limits={"max_workers": 1}
    )
    assert (result.launch_counts(), result.unmet) == ({"large": 1}, ())


@pytest.mark.parametrize("waited_s", [90, 180])
def test_groups_that_have_waited_long_still_get_large_nodes(waited_s):
    groups = [gang("PACK", *[shape({"CPU": 2})] * 2) for _ in range(250)]
    result = solve(
        [SMALL, LARGE],
        gangs=groups,
        nodes=[node(LARGE), node(LARGE)],
        limits={"max_workers": 10},
        gang_waiting_s={group.id: waited_s for group in groups},
    )
    assert (result.launch_counts(), len(result.unmet)) == ({"large": 8}, 250 - 8 * 16)


def test_every_limit_that_is_reached_is_named():
    limits = {"max_workers": 2, "max_price_per_hour": 0.25}
    (entry,) = solve([SMALL], want(99, {"CPU": 1}), limits=limits).unmet
    assert "2 workers (max_workers)" in entry.reason.detail and "max_workers" in entry.advice
    assert "0.25 an hour" in entry.reason.detail and "max_price_per_hour" in entry.advice


def test_the_advice_is_to_replace_nodes_that_lack_their_type_s_new_label():
    relabelled = kind("small", 0.1, {"CPU": 4}, labels={"disk": "ssd"}, max_workers=1)
    task = want(1, {"CPU": 1}, {"disk": "ssd"})
    (entry,) = solve([relabelled], task, nodes=[node(SMALL, idle_s=1)]).unmet
    assert "autoscalerd roll" in entry.advice
    (entry,) = solve([relabelled], task, nodes=[node(SMALL, idle_s=1, outdated=True)]).unmet
    assert "are being removed" in entry.advice
