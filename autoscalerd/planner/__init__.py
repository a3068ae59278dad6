"""Decides what to launch and remove. Pure: no I/O, clock or randomness."""

from autoscalerd.planner.cache_key import cache_key
from autoscalerd.planner.offerings.limits import Limits
from autoscalerd.planner.planning import plan
from autoscalerd.planner.scale_down import RemovalTimer

__all__ = ["Limits", "RemovalTimer", "cache_key", "plan"]
