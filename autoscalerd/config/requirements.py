"""A node type's `requirements`: what a machine of the catalog must be like."""

from autoscalerd.config.values import Name, Number, Section
from autoscalerd.model.offering import Market


class Range(Section):
    min: Number | None = None
    max: Number | None = None


class Requirements(Section):
    """An empty list allows every value."""

    cpus: Range = Range()
    memory_gib: Range = Range()
    gpus: Range = Range()
    arch: tuple[Name, ...] = ()
    instance_type: tuple[Name, ...] = ()
    family: tuple[Name, ...] = ()
    accelerator: tuple[Name, ...] = ()
    zone: tuple[Name, ...] = ()
    market: tuple[Market, ...] = (Market.ON_DEMAND,)  # in order of preference
