"""For drivers: checks `provider.options` or a `node_config` against a pydantic model."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from autoscalerd.config.errors import MAX_SUGGESTIONS, find_mistakes
from autoscalerd.config.keys import NEAR_CERTAIN, closest, declared_keys, dotted
from autoscalerd.model.problems import ConfigError, Findings, Problem

Model = TypeVar("Model", bound=BaseModel)

# Ray reads these under any provider. They mean nothing to a driver, and are no mistake.
_RAY_PROVIDER_KEYS = frozenset(
    {
        "_config_cache_path",
        "disable_launch_config_check",
        "foreground_node_launch",
        "module",
        "use_internal_ips",
        "worker_liveness_check",
    }
)


def node_config_key(type_name: str) -> str:
    return f"available_node_types.{type_name}.node_config"


def parse_options(model: type[Model], values: Mapping[str, Any], key: str) -> Model:
    """Read the values found at `key`, skipping empty ones. Raises ConfigError."""
    given = _given(model, values, key)
    try:
        return model.model_validate(given)
    except ValidationError as error:
        mistakes = find_mistakes(model, given, error).items()
        raise ConfigError(Problem(dotted((key, *path)), text) for path, text in mistakes) from None


def check_options(model: type[BaseModel], values: Mapping[str, Any], key: str) -> Findings:
    """What is wrong with the values found at `key`.

    The model's `extra` setting decides what an unknown key is: under "forbid" a problem, under
    "ignore" a warning, and under "allow" a warning only if it looks misspelt.
    """
    warnings = tuple(_unknown_keys(model, _given(model, values, key), key))
    try:
        parse_options(model, values, key)
    except ConfigError as error:
        return Findings(error.problems, warnings)
    return Findings(warnings=warnings)


def combine(findings: Iterable[Findings]) -> Findings:
    parts = list(findings)
    return Findings(
        tuple(problem for part in parts for problem in part.problems),
        tuple(warning for part in parts for warning in part.warnings),
        tuple(lookup for part in parts for lookup in part.lookups),
    )


def _given(model: type[BaseModel], values: Mapping[str, Any], key: str) -> dict[str, Any]:
    skipped = _RAY_PROVIDER_KEYS.difference(declared_keys(model)) if key == "provider" else ()
    return {name: v for name, v in values.items() if v is not None and name not in skipped}


def _unknown_keys(model: type[BaseModel], values: Mapping[str, Any], key: str) -> Iterator[Problem]:
    extra = model.model_config.get("extra") or "ignore"
    known = declared_keys(model)
    for name in islice((name for name in values if name not in known), MAX_SUGGESTIONS):
        if extra == "ignore":
            hint = f"; did you mean {meant}?" if (meant := closest(name, known)) else ""
            yield Problem(f"{key}.{name}", f"is not used{hint}")
        elif extra == "allow" and (meant := closest(name, known, NEAR_CERTAIN)):
            yield Problem(f"{key}.{name}", f"looks misspelt; did you mean {meant}?")
