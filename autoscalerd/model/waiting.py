"""How the page and `explain` present waiting demand, so that they agree."""

from collections.abc import Iterable, Mapping

from autoscalerd.model.cluster import FailedLaunch
from autoscalerd.model.status import NodeStatus, Waiting


def worst_first(waiting: Iterable[Waiting]) -> list[Waiting]:
    """Ray lists demand in no fixed order, so equal ages go by their description."""
    return sorted(waiting, key=lambda e: (not e.unmet, -round(e.waiting_s, 3), e.description))


def blocked_bundles(entry: Waiting) -> int:
    """A placement group is blocked whole or not at all."""
    if entry.unmet is None:
        return 0
    return entry.count if entry.key.startswith("gang/") else entry.unmet.count


def failures_behind(
    entry: Waiting, failures: Iterable[FailedLaunch], nodes: Mapping[str, NodeStatus]
) -> list[FailedLaunch]:
    """The latest failed launch of each type that is being tried for it.

    A type that was turned down gives its cause there.
    """
    tried = {*entry.to_launch, *(nodes[i].node_type for i in entry.on_the_way if i in nodes)}
    tried -= entry.unmet.turned_down.keys() if entry.unmet else set()
    in_order = sorted(failures, key=lambda failure: failure.failed_at)
    return list({f.node_type: f for f in in_order if f.node_type in tried}.values())
