"""Types that leave a resource for Ray to detect, and nodes that no type describes."""

from dataclasses import replace

from autoscalerd.model.snapshot import Phase
from tests.planner.problems import SOLD_OUT, changed, gang, kind, node, shape, solve, unmet, want

SMALL = kind("small", 0.1, {"CPU": 4})
LARGE = kind("large", 0.4, {"CPU": 16})
TASKS = want(80, {"CPU": 1, "memory": 2**30})


def test_one_node_of_the_cheapest_type_is_tried_and_kept_until_it_joins():
    first = solve([LARGE, SMALL], TASKS)
    assert (first.launch_counts(), unmet(first)) == (
        {"small": 1},
        {"request/0": (80, "size_unknown")},
    )
    assert first.launches[0].reason.detail.startswith("small states no memory")
    assert first.unmet[0].turned_down["large"].detail == "it states no memory"
    assert not first.infeasible.shapes

    second = solve([LARGE, SMALL], TASKS, nodes=[node(SMALL, phase=Phase.BOOTING)])
    assert not second.launches and not second.removals


def test_a_type_that_is_backed_off_is_not_the_one_tried():
    assert solve([LARGE, SMALL], TASKS, backoffs={"small": SOLD_OUT}).launch_counts() == {
        "large": 1
    }
    assert (
        unmet(solve([SMALL], TASKS, backoffs={"small": SOLD_OUT}))["request/0"][1] == "backed_off"
    )


def test_none_is_tried_once_the_size_is_known_or_while_the_work_has_room():
    measured = replace(SMALL, offerings=(replace(SMALL.offerings[0], measured=True),))
    hidden = changed(SMALL, zero_resources=frozenset(["memory"]))
    for known in (measured, hidden):
        (entry,) = solve([known], TASKS).unmet
        assert (entry.reason.code, entry.turned_down["small"].detail) == (
            "infeasible",
            "it has no memory",
        )
    assert not solve([SMALL], TASKS, nodes=[node(SMALL)]).launches
    head = kind("head", 0, {"CPU": 80, "memory": 80 * 2**30}, max_workers=0)
    assert not solve([head, SMALL], TASKS, nodes=[node(head, idle_s=0, managed=False)]).launches


def test_work_that_a_busy_node_can_run_is_not_infeasible_though_no_type_can():
    busy = [node(SMALL, managed=False)]
    groups = [gang("PACK", *[shape({"CPU": 2})] * size) for size in (2, 3)]
    result = solve([], want(5, {"CPU": 1}), want(1, {"CPU": 5}), gangs=groups, nodes=busy)
    assert unmet(result) == {
        "request/0": (5, "busy"),
        "request/1": (1, "infeasible"),
        "gang/0": (1, "busy"),
        "gang/1": (1, "infeasible"),
    }
