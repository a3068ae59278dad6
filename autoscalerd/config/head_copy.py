"""The copy of the cluster file that `ray up` leaves on the head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from autoscalerd.config.paths import local_path
from autoscalerd.config.yaml_file import read_layer
from autoscalerd.model.problems import ConfigError

HEAD_COPY = "~/ray_bootstrap_config.yaml"
_ROLE_COMMANDS = ("head_setup_commands", "worker_setup_commands")


def find_head_copy() -> Path | None:
    """None if there is none, or if it holds only `{}`."""
    path = local_path(HEAD_COPY)
    try:
        return path if path.exists() and read_layer(path).document else None
    except ConfigError:
        return path  # loading it tells the user what is wrong


def separate_setup_commands(document: Mapping[str, Any]) -> Mapping[str, Any]:
    """Take `setup_commands` back out of the two lists that `ray up` has put them in front of.

    They then run once, and an overlay may replace any of the three lists.
    """
    shared = document.get("setup_commands")
    if not isinstance(shared, list):
        return document
    separated = {
        key: commands[len(shared) :]
        for key in _ROLE_COMMANDS
        if isinstance(commands := document.get(key), list) and commands[: len(shared)] == shared
    }
    written_by_ray_up = "no_restart" in document
    if written_by_ray_up and "worker_setup_commands" not in separated:
        return {**document, "setup_commands": []}  # edited since; Ray hashes the list as it stands
    if written_by_ray_up or len(separated) == len(_ROLE_COMMANDS):
        return {**document, **separated}
    return document
