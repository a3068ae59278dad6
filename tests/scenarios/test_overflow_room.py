"""Room on plain nodes is kept only where its lack has cost money, and only while work comes."""

import asyncio
from math import inf

import pytest

from autoscalerd.model.status import EventKind
from tests.support.worlds import CheckedWorld, kind, shape, virtual

PLAIN, GPU = shape(CPU=2), shape(CPU=2, GPU=1)
QUICK = {"list_interval_s": 30, "poll_interval_s": 2}
FOR_THE_WORK = 4  # plain nodes


def world_with(*, cpu=None, others=None, tuning=None, **top):
    types = {
        "cpu": kind(0.3, CPU=8, **cpu or {}),
        "gpu": kind(2.0, CPU=8, GPU=1),
    }
    world = CheckedWorld(types | (others or {}), tuning=QUICK | (tuning or {}), **top)
    world.step_s = lambda: 5.0
    return world


async def overflow(world, gpus_in_use_s=300):
    """Plain work fills six GPU nodes, whose GPUs' work may end, and then more plain work comes."""
    for _ in range(FOR_THE_WORK - 1):
        await world.fill(PLAIN, 4)
    await world.fill(GPU, 6, gpus_in_use_s)
    await world.fill(PLAIN, 6 * 3)
    await asyncio.sleep(15 * 60)
    await world.fill(PLAIN, 4 if gpus_in_use_s == inf else 4 + 6)
    await asyncio.sleep(5 * 60)


@virtual
async def test_room_is_kept_after_plain_work_has_held_gpu_nodes_and_goes_when_no_more_comes():
    async with world_with() as world:
        await overflow(world)
        spare = world.billed()["cpu"] - FOR_THE_WORK
        assert 1 <= spare <= 5  # an eighth of the GPU nodes' price
        launch = world.events(EventKind.LAUNCH)[-1].reason
        assert launch.code == "headroom" and "keeping accelerator nodes up" in launch.detail
        await asyncio.sleep(3600)
        assert world.billed() == {"cpu": FOR_THE_WORK, "gpu": 6}


@virtual
async def test_no_room_is_kept_while_the_gpus_are_in_use():
    async with world_with() as world:
        await overflow(world, gpus_in_use_s=inf)
        assert world.billed() == {"cpu": FOR_THE_WORK, "gpu": 6}


@pytest.mark.parametrize(
    "options",
    [
        {"tuning": {"keep_overflow_room": False}},
        {"max_price_per_hour": 20},
        {"max_workers": 16},
        {"cpu": {"most": FOR_THE_WORK}},
        {"cpu": {"most": FOR_THE_WORK}, "others": {"dear": kind(12.0, CPU=96)}},
    ],
    ids=[
        "switched off",
        "near the budget",
        "near max_workers",
        "no place for it",
        "only a dear type",
    ],
)
@virtual
async def test_no_room_is_kept_or_shown_as_unmet(options):
    async with world_with(**options) as world:
        await overflow(world)
        assert world.billed() == {"cpu": FOR_THE_WORK, "gpu": 6}
        assert not world.status().waiting


@pytest.mark.parametrize(
    "limit",
    [*({"max_workers": n} for n in (24, 27, 30)), *({"max_price_per_hour": n} for n in (27, 36))],
    ids=str,
)
@virtual
async def test_room_is_not_launched_and_cancelled_in_turn_near_half_of_a_limit(limit):
    async with world_with(**limit) as world:
        await overflow(world)
        await asyncio.sleep(20 * 60)
        assert world.cloud.launched <= 6 + FOR_THE_WORK + 5  # the room, once at most
