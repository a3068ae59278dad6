"""The one way that start, reload and `check` read the config."""

from collections.abc import Sequence
from pathlib import Path

from autoscalerd.setup.factory import check_setup

from autoscalerd.config.loader import LoadedConfig, load_config
from autoscalerd.config.options import combine
from autoscalerd.config.settings import Settings
from autoscalerd.model.problems import ConfigError, Findings
from autoscalerd.providers.registry import find_driver


def load_checked(paths: Sequence[Path]) -> LoadedConfig:
    """Uses no network and no credentials. Raises ConfigError with every problem."""
    return load_config(paths, _check)


def _check(settings: Settings) -> Findings:
    try:
        driver = find_driver(settings.provider)
        return combine([driver.check(settings), check_setup(settings)])
    except ConfigError as error:
        return Findings(problems=error.problems)
