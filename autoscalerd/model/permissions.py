"""What a round may begin. Each call checks the lease again as it is made."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Permissions:
    write: bool  # set up nodes, tag them, and drain those that are interrupted
    launch: bool
    remove: bool
