"""Mistakes that a user can mend. The CLI shows these without a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass


class UserError(Exception):
    """Its message says what is wrong and, where we know, what to do."""


class BadOption(UserError):
    """The command line, or a variable that stands for it, is wrong. Trying again cannot help."""


@dataclass(frozen=True, slots=True)
class Problem:
    key: str  # dotted, such as `provider.region`; empty for the file as a whole
    message: str
    file: str = ""  # the loader fills this in for problems that a driver finds

    def __str__(self) -> str:
        return ": ".join(part for part in (self.file, self.key, self.message) if part)


class ConfigError(UserError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(map(str, self.problems)))


@dataclass(frozen=True, slots=True)
class Findings:
    """What can be said of a config with no network and no credentials."""

    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    lookups: tuple[Problem, ...] = ()  # left out of the file, and found at run time
