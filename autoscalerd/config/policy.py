"""What the planner may buy: the settings, completed by what the provider knows."""

from collections.abc import Mapping

from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.offering import Market, Offering
from autoscalerd.model.policy import NodeType, Policy, TypeFacts
from autoscalerd.model.problems import ConfigError, Problem
from autoscalerd.model.resources import Amounts, to_amounts

NODE_GROUP_LABEL = "ray.io/node-group"
ACCELERATOR_LABEL = "ray.io/accelerator-type"
MARKET_LABEL = "ray.io/market-type"
_ACCELERATOR_PREFIX = "accelerator_type:"


def build_policy(settings: Settings, facts: Mapping[str, TypeFacts], now: float) -> Policy:
    """Raises ConfigError if there is a budget and some worker type still has no price."""
    we_start_ray = not settings.provider.disable_node_updaters
    node_types = tuple(
        _node_type(node_type, facts.get(name), we_start_ray)
        for name, node_type in settings.available_node_types.items()
    )
    unpriced = [t.name for t in node_types if t.max_workers and t.price_per_hour is None]
    if unpriced and settings.max_price_per_hour is not None:
        message = "is required, since max_price_per_hour is set and no price could be looked up"
        raise ConfigError(
            Problem(f"available_node_types.{name}.price_per_hour", message) for name in unpriced
        )
    return Policy(
        node_types=node_types,
        max_workers=settings.max_workers,
        max_price_per_hour=settings.max_price_per_hour,
        headroom=tuple(h.request for h in settings.autoscalerd.headroom if h.applies(now)),
        head_node_type=settings.head_node_type,
    )


def _node_type(written: NodeTypeSettings, facts: TypeFacts | None, we_start_ray: bool) -> NodeType:
    known = facts or TypeFacts()
    # The file's resources come first, so that its accelerator type is the one that is labelled.
    resources = to_amounts({**written.resources, **known.resources, **written.resources})
    labels = {NODE_GROUP_LABEL: written.name, **_accelerator_label(resources)}
    if facts and we_start_ray:  # Ray sets this label only from the environment that we give it
        labels[MARKET_LABEL] = "spot" if facts.spot else "on-demand"
    labels |= known.labels | written.labels
    stated = written.price_per_hour
    offerings = tuple(
        Offering(
            written.name,
            known.instance_type,
            location,
            Market.SPOT if known.spot else Market.ON_DEMAND,
            known.zone_names.get(location, location),
            resources,
            labels,
            known.zone_prices.get(location, known.price_per_hour) if stated is None else stated,
            known.min_billing_s,
        )
        for location in known.zones
    )
    return NodeType(
        name=written.name,
        resources=resources,
        labels=labels,
        price_per_hour=offerings[0].price_per_hour,
        priority=written.priority,
        min_workers=written.min_workers,
        max_workers=written.max_workers,
        idle_timeout_s=written.idle_timeout_s,
        hosts=known.hosts,
        instance_type=known.instance_type,
        offerings=offerings,
        first_host_resources=to_amounts(known.first_host_resources),
    )


def _accelerator_label(resources: Amounts) -> dict[str, str]:
    for name in resources:
        if name.startswith(_ACCELERATOR_PREFIX):
            return {ACCELERATOR_LABEL: name.removeprefix(_ACCELERATOR_PREFIX)}
    return {}
