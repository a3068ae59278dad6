"""Our notes on a RayCluster. They change in the same patch as `replicas`, so they always agree.

`replicas` is only a count. The notes give each replica that has no pod yet a number, so that one
of them can be cancelled once, and record launch tokens, so that a launch can be repeated.
"""

from typing import NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from autoscalerd.providers.kubernetes.client import Object

ANNOTATION = "autoscalerd/launches"
_KEPT_LAUNCHES = 30


class Launch(NamedTuple):
    first: int
    replicas: int
    at: int  # Unix seconds

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + self.replicas)


class Ledger(BaseModel):
    """One group's notes."""

    model_config = ConfigDict(frozen=True)

    unused: int = 0  # the lowest number that no replica has had
    waiting: tuple[int, ...] = ()  # those without pods at our last patch, oldest first
    launches: dict[str, Launch] = Field(default_factory=dict)  # by token

    def still_waiting(self, count: int) -> list[int]:
        """Pods are taken to arrive oldest first. Replicas that others asked for get new numbers."""
        known = self.waiting[max(0, len(self.waiting) - count) :]
        return [*known, *range(self.unused, self.unused + count - len(known))]

    def after_launch(self, waiting: list[int], token: str, replicas: int, now: float) -> Self:
        launch = Launch(self._unused_after(waiting), replicas, int(now))
        kept = sorted(self.launches.items(), key=lambda entry: entry[1])[1 - _KEPT_LAUNCHES :]
        return type(self)(
            unused=launch.numbers.stop,
            waiting=(*waiting, *launch.numbers),
            launches={**dict(kept), token: launch},
        )

    def after_cancelling(self, waiting: list[int], cancelled: set[int]) -> Self:
        left = tuple(number for number in waiting if number not in cancelled)
        return type(self)(unused=self._unused_after(waiting), waiting=left, launches=self.launches)

    def token_of(self, number: int) -> str:
        return next((t for t, launch in self.launches.items() if number in launch.numbers), "")

    def token_before(self, moment: float) -> str:
        """The launch likeliest to have caused a pod made then. It only explains the purchase."""
        earlier = [token for token, launch in self.launches.items() if launch.at <= moment]
        return max(earlier, key=lambda token: self.launches[token], default="")

    def _unused_after(self, waiting: list[int]) -> int:
        return max(self.unused, max(waiting, default=-1) + 1)


_BY_GROUP = TypeAdapter(dict[str, Ledger])


def read_ledgers(cluster: Object) -> dict[str, Ledger]:
    """Losing the notes loses no pod, so damaged ones count as none."""
    annotations = cluster["metadata"].get("annotations") or {}
    try:
        return _BY_GROUP.validate_json(annotations.get(ANNOTATION, "{}"))
    except ValidationError:
        return {}


def annotations_with(cluster: Object, ledgers: dict[str, Ledger]) -> dict[str, str]:
    annotations = cluster["metadata"].get("annotations") or {}
    return {**annotations, ANNOTATION: _BY_GROUP.dump_json(ledgers).decode()}
