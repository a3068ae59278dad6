import pytest

from autoscalerd.model.snapshot import Phase
from tests.planner.problems import SOLD_OUT, changed, kind, node, removed, solve, want

SMALL = kind("small", 0.10, {"CPU": 2})
NEEDS = {
    "min_workers": ({"min_workers": 3}, {}, {}),
    "floor": ({}, {"floor": [want(6, {"CPU": 1})]}, {}),
    "headroom": ({}, {}, {"headroom": (want(6, {"CPU": 1}),)}),
}


def replacing(need, old, *others, max_workers=99):
    of_type, demand, limits = NEEDS[need]
    nodes = [node(SMALL, f"old{n}", idle_s=n, outdated=True) for n in range(old)]
    limits = {**limits, "max_workers": max_workers}
    return solve([changed(SMALL, **of_type)], nodes=[*nodes, *others], limits=limits, **demand)


def test_one_that_nothing_needs_goes_as_soon_as_it_is_idle():
    nodes = [node(SMALL, "idle", idle_s=0, outdated=True), node(SMALL, outdated=True)]
    assert removed(solve([SMALL], nodes=nodes)) == {"idle": "outdated"}
    assert not solve([SMALL], nodes=nodes, backoffs={"small": SOLD_OUT}).removals


@pytest.mark.parametrize("need", NEEDS)
def test_one_that_is_needed_goes_only_once_its_replacement_has_joined(need):
    first = replacing(need, 4)
    assert (first.launch_counts(), removed(first)) == ({"small": 3}, {"old3": "outdated"})
    assert {reason.code for reason in first.kept.values()} == {"replacement"}

    booting = [node(SMALL, phase=Phase.BOOTING) for _ in range(3)]
    waiting = replacing(need, 3, *booting)
    assert not waiting.launches and not waiting.removals

    one_joined = replacing(need, 3, node(SMALL, idle_s=0), *booting[1:])
    assert (one_joined.launches, removed(one_joined)) == ((), {"old2": "outdated"})


@pytest.mark.parametrize("need", NEEDS)
def test_with_no_room_under_max_workers_they_go_one_at_a_time_and_say_so(need):
    first = replacing(need, 3, max_workers=3)
    (removal,) = first.removals
    assert "at most 3 workers (max_workers)" in removal.reason.detail
    assert all("one at a time" in reason.detail for reason in first.kept.values())

    assert not replacing(need, 2, node(SMALL, phase=Phase.LEAVING), max_workers=3).removals
    gone = replacing(need, 2, max_workers=3)
    assert (gone.launch_counts(), gone.removals) == ({"small": 1}, ())
    assert not replacing(need, 2, node(SMALL, phase=Phase.BOOTING), max_workers=3).removals
    assert len(replacing(need, 2, node(SMALL, idle_s=0), max_workers=3).removals) == 1
