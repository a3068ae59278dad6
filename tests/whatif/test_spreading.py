"""The ranking that is kept between arrivals never loses a node."""

from random import Random

from autoscalerd.model.resources import to_amounts
from autoscalerd.simulation.head import SimulatedHead
from autoscalerd.simulation.virtual_time import VirtualClock
from autoscalerd.whatif.spreading import Spreader
from tests.support.worlds import shape, virtual


@virtual
async def test_no_task_waits_while_a_node_has_room_for_it():
    rng = Random(1)
    head = SimulatedHead(VirtualClock(), rng)
    work, spreader = head.work, Spreader(head, rng)
    work.choose_homes = spreader.choose
    work.on_begin = work.on_end = lambda raylet, *run: spreader.see_change(raylet)
    sizes = [{"CPU": 4}, {"CPU": 16, "memory": 8}, {"CPU": 8, "GPU": 2}]
    shapes = [shape(CPU=1), shape(CPU=3, memory=2), shape(GPU=0.5), shape({"odd": "1"}, CPU=2)]
    waited = 0
    for step in range(600):
        if step % 10 == 0:
            head.join(
                f"i-{step}", "", "", to_amounts(rng.choice(sizes)), {"odd": str(step % 20 // 10)}
            )
        elif step % 47 == 0:
            head.crash(rng.choice(list(work.raylets.values())))
        elif step % 19 == 0:
            work.cancel_waiting()
            work.finish_running()
        work.submit(rng.choice(shapes), rng.randint(1, 30))
        for request in work.requests():
            waited += 1
            assert not any(raylet.room_for(request.shape, 1) for raylet in work.raylets.values())
    assert waited > 100 and work.running > 50
