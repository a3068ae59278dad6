"""How much of a plan `upscaling_speed` lets begin at once. As in Ray, it applies to each type."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from autoscalerd.model.plan import Launch
from autoscalerd.model.policy import Policy
from autoscalerd.model.reasons import Code

_FEWEST_PENDING_ALLOWED = 5  # Ray's figure


def paced(
    launches: Iterable[Launch],
    policy: Policy,
    running: Mapping[str, int],
    pending: Mapping[str, int],
) -> Iterator[Launch]:
    """Only launches for plain demand are held back. `running` and `pending` are by node type."""
    speed, begun = policy.upscaling_speed, Counter(pending)
    hosts_of = {node_type.name: node_type.hosts for node_type in policy.node_types}
    for launch in launches:
        name, count = launch.node_type, launch.count
        if speed is not None and launch.reason.code is Code.DEMAND:
            hosts = hosts_of[name]
            allowed = max(_FEWEST_PENDING_ALLOWED, hosts, int(speed * running.get(name, 0)))
            count = min(count, (allowed - begun[name]) // hosts * hosts)
        if count > 0:
            begun[name] += count
            yield replace(launch, count=count)
