"""A worker's record, and the one table of moves that it may make."""

from dataclasses import dataclass

from autoscalerd.model.cluster import RayNode
from autoscalerd.model.reasons import Reason
from autoscalerd.model.status import Stage
from autoscalerd.model.tags import Owner
from autoscalerd.providers import Instance

# Ray or the cloud can bring these about at any time: a node that Ray has is running whatever we
# thought, and one that the cloud is ending is terminating.
_BY_OBSERVATION = {Stage.RUNNING, Stage.TERMINATING}
# A node on its way can be cancelled, or fail to arrive.
_UNTIL_JOINED = _BY_OBSERVATION | {Stage.CANCELLING, Stage.LOST}

MOVES: dict[Stage, set[Stage]] = {
    # A claim is given up when the start fails, or nothing needs it any more.
    Stage.RESTARTING: _UNTIL_JOINED | {Stage.BOOTING, Stage.STOPPING, Stage.STOPPED},
    Stage.BOOTING: _UNTIL_JOINED | {Stage.SETTING_UP, Stage.JOINING},
    Stage.SETTING_UP: _UNTIL_JOINED | {Stage.JOINING},
    Stage.JOINING: _UNTIL_JOINED,
    # No move leads from here to a removal: Ray drains the node first, or it is already lost.
    Stage.RUNNING: {Stage.DRAINING, Stage.PREEMPTED, Stage.LOST},
    Stage.DRAINING: {Stage.RUNNING, Stage.PREEMPTED, Stage.RELEASING},
    Stage.PREEMPTED: {Stage.RELEASING},
    # What looked lost may turn out to have been stopped for reuse.
    Stage.LOST: _BY_OBSERVATION | {Stage.RELEASING, Stage.STOPPED},
    # It is released only after the GCS has been read once more.
    Stage.CANCELLING: _BY_OBSERVATION | {Stage.RELEASING},
    Stage.RELEASING: _BY_OBSERVATION | {Stage.STOPPING},
    Stage.STOPPING: _BY_OBSERVATION | {Stage.STOPPED, Stage.RESTARTING, Stage.RELEASING},
    # It boots without a claim when someone else starts it.
    Stage.STOPPED: _BY_OBSERVATION | {Stage.RESTARTING, Stage.BOOTING, Stage.RELEASING},
    # It is released again if the cloud accepted the call and did nothing.
    Stage.TERMINATING: {Stage.RELEASING},
}

# These cost nothing, or will not for long, so they count toward no limit.
UNCOUNTED = frozenset({Stage.PREEMPTED, Stage.STOPPING, Stage.STOPPED, Stage.TERMINATING})


class IllegalMove(Exception):
    pass


@dataclass(slots=True, eq=False, kw_only=True)
class Worker:
    """Times are on the steady clock."""

    instance: Instance  # as last seen
    node_type: str
    owner: Owner | None  # our tag, as it is or is about to be
    stage: Stage
    since: float
    started_at: float  # its launch, restart or adoption
    written_at: float  # our last call for it: lists that do not cover this may be out of date
    bought: Reason
    adopted: bool = False  # we found it, and do not know what was done to it before
    billed_since: float = 0.0  # Unix seconds
    detail: str = ""
    leaving: Reason | None = None

    ray: RayNode | None = None  # its live raylet
    shares_machine: bool = False  # other raylets run on it too, which one drain would not ask
    past_raylets: frozenset[bytes] = frozenset()  # dead before its current start
    missing_since: float | None = None  # the first of an unbroken run of lists without it
    misses: int = 0  # those of that run that lag cannot excuse
    unlisted: bool = False  # missing for too long to blame the lists

    was_set_up: bool = False  # so it is worth stopping for reuse
    to_stop: bool | None = None  # while releasing: stop it or terminate it; None until decided
    tagged: bool = False  # the tags that must precede its stop or start are written
    deadline: float | None = None  # when its grace or notice ends
    forced: bool = False  # may be ended at its deadline with its raylet alive
    busy: bool = False  # a call for it is in flight
    failures: int = 0  # of calls in this stage
    retry_at: float = 0.0

    @property
    def id(self) -> str:
        return self.instance.id

    def move(self, stage: Stage, now: float) -> None:
        if stage not in MOVES[self.stage]:
            raise IllegalMove(f"{self.id} cannot go from {self.stage} to {stage}")
        self.stage, self.since = stage, now
        self.detail, self.deadline, self.to_stop = "", None, None
        self.tagged, self.failures, self.retry_at = False, 0, 0.0

    def is_due(self, now: float) -> bool:
        return not self.busy and self.retry_at <= now
