"""The one way that start, reload and `check` read the config."""

from collections.abc import Sequence
from pathlib import Path

from autoscalerd.config.head_copy import find_head_copy
from autoscalerd.config.loader import LoadedConfig, load_config
from autoscalerd.config.options import combine
from autoscalerd.config.settings import Settings
from autoscalerd.model.problems import ConfigError, Findings
from autoscalerd.providers.registry import find_driver
from autoscalerd.setup.factory import check_setup


def load_checked(paths: Sequence[Path], provider: str | None = None) -> LoadedConfig:
    """Uses no network and no credentials. Raises ConfigError with every problem."""
    return load_config(paths, _check, provider)


def or_head_copy(paths: Sequence[Path] | None) -> Sequence[Path]:
    """With no file named, the one that `ray up` left on the head, if there is one."""
    return paths or list(filter(None, [find_head_copy()]))


def _check(settings: Settings) -> Findings:
    try:
        driver = find_driver(settings.provider)
        if driver.capabilities.starts_ray:
            return driver.check(settings)
        return combine([driver.check(settings), check_setup(settings)])
    except ConfigError as error:
        return Findings(problems=error.problems)
