"""Chooses nodes for arriving tasks as Ray's default strategy does, which decides what falls idle.

Nodes under half full rank first and alike, then the others by how full they are. A task takes any
of the best fifth of the cluster. GPU nodes come last.
"""

from bisect import insort
from collections.abc import Iterator, Mapping
from random import Random

from autoscalerd.model.demand import Shape
from autoscalerd.simulation.raylet import Raylet

_LIGHT_USE = 0.5
_BEST_SHARE = 0.2
_TURNS_PER_NODE = 4  # a flood is dealt in handfuls, since tasks are simulated faster together


def spread(
    raylets: Mapping[bytes, Raylet], rng: Random, shape: Shape, count: int
) -> Iterator[tuple[Raylet, int]]:
    """Each node with how many tasks it takes. They must have begun before the next is asked for."""
    name, need = shape.resources[0]
    roomy = [raylet for raylet in raylets.values() if raylet.free.get(name, 0) >= need]
    best = max(1, int(len(raylets) * _BEST_SHARE))
    for has_gpus in (False, True):
        ranks = sorted(_rank(r) for r in roomy if ("GPU" in r.total) == has_gpus)
        while ranks:
            handful = max(1, count // (_TURNS_PER_NODE * len(ranks)))
            _, node_id = ranks.pop(rng.randrange(min(best, len(ranks))))
            raylet = raylets[node_id]
            if taken := raylet.room_for(shape, handful):
                yield raylet, taken
                if not (count := count - taken):
                    return
                if raylet.free[name] >= need:
                    insort(ranks, _rank(raylet))


def _rank(raylet: Raylet) -> tuple[float, bytes]:
    use = 0.0
    for name in ("CPU", "memory"):
        if total := raylet.total.get(name):
            use = max(use, 1 - raylet.free[name] / total)
    return 0.0 if use < _LIGHT_USE else use, raylet.node_id
