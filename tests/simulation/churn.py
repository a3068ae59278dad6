"""One daemon under endless churn, to show that neither its memory nor its journal grows.

python -m tests.simulation.churn DAYS
"""

import asyncio
import gc
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from autoscalerd.model.policy import TypeFacts
from autoscalerd.runtime.journal import Journal
from autoscalerd.simulation.world import World
from tests.support.worlds import kind, settings_for, shape, virtual

BURST_EVERY_S = 600
DAY_S = 86_400
TYPES = {
    "spot": kind(0.1, 20, settings={"join_timeout_s": 90}, CPU=2),
    "steady": kind(0.3, 20, settings={"join_timeout_s": 90}, CPU=2),
}


@dataclass(frozen=True)
class Sample:
    launched: int
    events: int
    memory_blocks: int  # all that Python has allocated, the simulation's included
    journal_bytes: int


@virtual
async def churn(directory, periods, period_s):
    """Bursts of work, preemptions, crashes, duds and shortages. Gives a sample for each period."""
    tuning = {"stopped_expiry_s": 900, "max_stopped_nodes": 5}
    world = World(settings_for(TYPES, reuse=True, tuning=tuning))
    world.step_s, world.doze_s = lambda: 2.0, 20.0
    conditions, rng = world.cloud.conditions, world.rng
    conditions.facts = lambda name: TypeFacts(zones=("a", "b"), spot=name == "spot")
    conditions.stock = lambda name, zone: rng.choice([0, 5, 100, 100])
    conditions.joins = lambda machine: rng.random() > 0.02
    path = directory / "journal.sqlite"
    daemon = world.start_daemon(Journal(path))
    samples = []
    for _ in range(periods):
        for _ in range(period_s // BURST_EVERY_S):
            await _burst(world)
        # These lists are the simulation's own records.
        world.api.calls.clear()
        daemon.gcs.told.clear()
        world.head.work.waits.clear()
        gc.collect()
        (last,) = daemon.reconciler.events(None, 1)
        blocks = sys.getallocatedblocks()
        samples.append(Sample(world.cloud.launched, last.id, blocks, path.stat().st_size))
    assert daemon.reconciler.health().ready
    await world.aclose()
    return samples


async def _burst(world):
    rng, work = world.rng, world.head.work
    # No two shapes are equal, so that anything kept by shape would pile up.
    work.submit(shape(CPU=rng.uniform(1.1, 2)), rng.randint(5, 30), 60)
    work.submit_group([shape(CPU=1)] * 2, "STRICT_SPREAD", 60)
    await asyncio.sleep(BURST_EVERY_S / 6)
    if joined := [machine for machine in world.cloud.billed() if machine.is_in_ray]:
        world.cloud.preempt(rng.choice(joined), 30)
        world.head.crash(rng.choice(joined).raylet)
    await asyncio.sleep(BURST_EVERY_S * 5 / 6)


if __name__ == "__main__":
    with TemporaryDirectory() as directory:
        for day, sample in enumerate(churn(Path(directory), int(sys.argv[1]), DAY_S), 1):
            print(f"day {day}: {sample}")
