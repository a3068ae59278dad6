"""Runs the planner on a state file, on a live head, or on a recorded decision."""

import asyncio
import gc
import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from operator import methodcaller
from pathlib import Path

from autoscalerd.cli.options import gcs_address
from autoscalerd.cli.state_file import read_state
from autoscalerd.config.policy import build_policy
from autoscalerd.config.settings import Settings
from autoscalerd.daemon.loading import load_checked, or_head_copy
from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.decode import decode_state
from autoscalerd.model.cluster import ClusterState, RayStatus
from autoscalerd.model.labels import MARKET_LABEL, REGION_LABEL, ZONE_LABEL
from autoscalerd.model.plan import Plan
from autoscalerd.model.policy import Policy, TypeFacts
from autoscalerd.model.problems import ConfigError, Problem
from autoscalerd.model.snapshot import Node, Phase, Snapshot
from autoscalerd.planner import plan

# A recorded type's other labels came from the config of that time.
_LOOKED_UP_LABELS = (MARKET_LABEL, REGION_LABEL, ZONE_LABEL)


@dataclass(frozen=True, slots=True)
class Planned:
    snapshot: Snapshot
    policy: Policy
    plan: Plan
    seconds: float
    as_recorded: bool | None = None  # for a replay: whether it is the decision that was made


def plan_file(config: Sequence[Path], path: Path) -> Planned:
    settings = load_checked(or_head_copy(config)).settings
    _require_resources(settings, "--state", known=())
    return _plan(read_state(path), settings, {})


def plan_live(config: Sequence[Path], address: str | None) -> Planned:
    settings = load_checked(or_head_copy(config)).settings
    return _plan(*asyncio.run(_look_up(settings, address)))


def replay(folder: Path, number: int | None, config: Sequence[Path] | None) -> Planned:
    from autoscalerd.daemon.recording import fingerprint, read_decision

    decision = read_decision(folder, number)
    policy = decision.policy
    if config:
        policy = _under_other_config(load_checked(config).settings, policy, decision.now)
    started = time.perf_counter()
    result = plan(decision.snapshot, policy, decision.now)
    seconds = time.perf_counter() - started
    return Planned(decision.snapshot, policy, result, seconds, fingerprint(result) == decision.plan)


def _under_other_config(settings: Settings, recorded: Policy, now: float) -> Policy:
    """What the provider said of each type then stands in for a look-up."""
    from autoscalerd.model.resources import to_quantities

    facts = {
        t.name: TypeFacts(
            to_quantities(t.resources),
            {key: value for key, value in t.labels.items() if key in _LOOKED_UP_LABELS},
            t.instance_type,
            t.price_per_hour,
            hosts=t.hosts,
        )
        for t in recorded.node_types
    }
    _require_resources(settings, "--record", known=[n for n, f in facts.items() if f.resources])
    return build_policy(settings, facts, now)


def _require_resources(settings: Settings, option: str, known: Collection[str]) -> None:
    types = settings.available_node_types.values()
    if blank := [t.name for t in types if t.max_workers and not (t.resources or t.name in known)]:
        message = f"must be written out for `plan {option}`, which looks nothing up"
        raise ConfigError(Problem(f"available_node_types.{n}.resources", message) for n in blank)


def _plan(
    message: wire.ClusterResourceState, settings: Settings, facts: Mapping[str, TypeFacts]
) -> Planned:
    import_module("autoscalerd.planner.solver.lp")  # loading the solver is not planning
    gc.freeze()  # nor is sweeping the libraries' objects, which the daemon also sets aside
    started, now = time.perf_counter(), time.time()
    policy = build_policy(settings, facts, now)
    snapshot = _snapshot(decode_state(message), policy)
    result = plan(snapshot, policy, now)
    return Planned(snapshot, policy, result, time.perf_counter() - started)


def _snapshot(state: ClusterState, policy: Policy) -> Snapshot:
    """Nodes of a known type, the head aside, are our workers."""
    known = {node_type.name for node_type in policy.node_types}
    nodes = [
        Node(
            node.instance_id or node.node_id.hex() or f"node-{position}",
            node.node_type,
            Phase.LEAVING if node.status is RayStatus.DRAINING else Phase.LIVE,
            node.total,
            node.available,
            node.labels,
            node.node_type in known and not node.is_head,
            node.group_labels,
            node.idle_s if node.status is RayStatus.IDLE else None,
        )
        for position, node in enumerate(state.nodes)
        if node.status is not RayStatus.DEAD
    ]
    return Snapshot(tuple(nodes), state.demand)


async def _look_up(
    settings: Settings, address: str | None
) -> tuple[wire.ClusterResourceState, Settings, dict[str, TypeFacts]]:
    from autoscalerd.daemon.providers import standalone_driver
    from autoscalerd.sdk import get_cluster_resource_state

    address = gcs_address(address)
    state = await get_cluster_resource_state(address)
    head_ip = next((node.ip for node in decode_state(state).nodes if node.is_head), "")
    async with standalone_driver(settings, address, None, head_ip) as cloud:
        settings = await cloud.read("settings", lambda driver: driver.adjust_settings(settings))
        facts = {
            name: await cloud.read("describe", methodcaller("describe", node_type))
            for name, node_type in settings.available_node_types.items()
        }
    return state, settings, facts
