import asyncio

import pytest

from autoscalerd.runtime.journal import Journal
from tests.support.worlds import CheckedWorld, kind, shape, virtual


@pytest.mark.parametrize(("down_s", "waited_s"), [(60, 690), (3600, 30)])
@virtual
async def test_a_wait_carries_on_across_a_short_restart(down_s, waited_s):
    async with CheckedWorld({"cpu": kind(CPU=2)}) as world:
        journal = Journal(None)
        daemon = world.start_daemon(journal)
        world.work.submit(shape(GPU=1), 1, 10)
        await asyncio.sleep(600)
        daemon.kill()
        await asyncio.sleep(down_s)
        world.start_daemon(journal)
        await asyncio.sleep(30)
        assert world.status().waiting[0].waiting_s == pytest.approx(waited_s, abs=5)
