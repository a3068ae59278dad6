"""Mistakes that a user can mend. The CLI shows these without a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass

_PROBLEMS_IN_A_MESSAGE = 50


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
        lines = [str(problem) for problem in self.problems[:_PROBLEMS_IN_A_MESSAGE]]
        if more := len(self.problems) - len(lines):
            lines.append(f"and {more:,} more; `autoscalerd check` lists them all")
        super().__init__("\n".join(lines))


@dataclass(frozen=True, slots=True)
class Findings:
    """What can be said of a config with no network and no credentials."""

    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()
    lookups: tuple[Problem, ...] = ()  # left out of the file, and found at run time
