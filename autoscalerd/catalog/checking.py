"""What `check` says of requirements, with the catalog of a file or with none."""

from collections.abc import Sequence

from autoscalerd.config.offerings import usable_entries
from autoscalerd.config.policy import needs_catalog
from autoscalerd.config.settings import Settings
from autoscalerd.model.offering import CatalogEntry
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import ConfigError, Findings, Problem
from autoscalerd.providers.registry import find_driver


def check_requirements(settings: Settings, given: Sequence[CatalogEntry] | None) -> Findings:
    able, kind = find_driver(settings.provider).capabilities, settings.provider.type
    problems, warnings, lookups = list[Problem](), list[Problem](), list[Problem]()
    for node_type in filter(needs_catalog, settings.available_node_types.values()):
        key = f"available_node_types.{node_type.name}.requirements"
        if not (able.lists_catalog or able.launches_entries):
            message = f"serve only `plan` and `simulate`, since {kind} cannot choose a machine"
            warnings.append(Problem(key, message))
        elif given is None and able.lists_catalog:
            lookups.append(Problem(key, "are met from the provider's catalog"))
        elif given is None:
            warnings.append(Problem(key, f"need --offerings, since {kind} has no catalog"))
        if given is None:
            continue
        try:
            entries = usable_entries(node_type, TypeFacts(), given)
        except ConfigError as error:
            problems += error.problems
            continue
        if able.lists_catalog and len({entry.arch for entry in entries}) > 1:
            message = "is not set, and the file has both kinds; name the one that the image boots"
            warnings.append(Problem(f"{key}.arch", message))
        if (
            settings.max_price_per_hour is not None
            and node_type.price_per_hour is None
            and entries[0].price_per_hour is None
        ):
            message = "match no offering with a price, which max_price_per_hour needs"
            problems.append(Problem(key, message))
    return Findings(tuple(problems), tuple(warnings), tuple(lookups))
