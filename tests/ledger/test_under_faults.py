"""The ledger in the fault simulation, against the simulated cloud's own bill."""

import asyncio

from autoscalerd.ledger.reports import Question
from tests.simulation.chaos import Chaos
from tests.support.worlds import virtual

SEEDS = 20
LISTED_AFTER_ITS_END_S = 180


@virtual
async def ledger_and_bill(seed):
    """The cloud lists an ended machine for some minutes. Otherwise its end can only be guessed."""
    chaos = Chaos(seed)
    world, totals = chaos.world, []
    ledger, close = world.keep_ledger(), world.aclose
    world.cloud.conditions.shutdown_s = LISTED_AFTER_ITS_END_S
    # That fault moves the cloud's clock too, so that its times no longer say what it billed.
    chaos.faults = [f for f in chaos.faults if f.__name__ != "jump_the_clock"] or [chaos.submit]

    async def compare_and_close():
        for machine in world.cloud.billed():
            if not machine.is_in_ray:  # its cost would trail by the lag of the lists
                world.cloud.terminate(machine)
        await asyncio.sleep(LISTED_AFTER_ITS_END_S)
        report = await ledger.cost(Question(0, world.clock.wall()))
        assert ledger.problem is None
        totals.extend([report.total, world.cloud.bill()])
        await close()

    world.aclose = compare_and_close
    await chaos.run()
    return totals


def test_the_ledger_is_within_one_percent_of_the_bill():
    runs = [ledger_and_bill(seed) for seed in range(SEEDS)]
    assert sum(abs(total - bill) for total, bill in runs) < 0.01 * sum(bill for _, bill in runs)
