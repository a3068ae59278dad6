"""Why something was decided: a code for programs and a sentence for people."""

from dataclasses import dataclass
from enum import StrEnum


class Code(StrEnum):
    # Why a node is bought or kept.
    DEMAND = "demand"
    PLACEMENT_GROUP = "placement_group"
    FLOOR = "floor"
    MIN_WORKERS = "min_workers"
    HEADROOM = "headroom"
    ADOPTED = "adopted"
    BUSY = "busy"
    IDLE_TIMEOUT_PENDING = "idle_timeout_pending"
    DRAIN_REFUSED = "drain_refused"
    REPLICA_BUSY = "replica_busy"
    UNMANAGED = "unmanaged"

    # Why a node goes.
    IDLE = "idle"
    UNNEEDED = "unneeded"
    OVER_LIMIT = "over_limit"
    TYPE_REMOVED = "type_removed"
    OUTDATED = "outdated"
    GROUP_DEADLINE = "group_deadline"
    PREEMPTED = "preempted"
    NODE_DIED = "node_died"
    JOIN_TIMEOUT = "join_timeout"
    SETUP_FAILED = "setup_failed"
    UNSCHEDULABLE = "unschedulable"
    REPLICA_BROKEN = "replica_broken"
    VANISHED = "vanished"
    HEAD_REPLACED = "head_replaced"
    HEAD_GONE = "head_gone"
    POOL_FULL = "pool_full"
    POOL_EXPIRED = "pool_expired"
    BILLS_WHILE_STOPPED = "bills_while_stopped"

    # Why demand is unmet, or a type is turned down for it.
    INFEASIBLE = "infeasible"
    TOO_SMALL = "too_small"
    LABELS = "labels"
    PINNED = "pinned"
    MAX_WORKERS = "max_workers"
    MAX_PRICE = "max_price_per_hour"
    BACKED_OFF = "backed_off"
    ACCELERATOR_RESERVED = "accelerator_reserved"
    DAMPED = "damped"

    # What a provider answered.
    NO_CAPACITY = "no_capacity"
    OVER_QUOTA = "over_quota"
    THROTTLED = "throttled"
    OUTCOME_UNKNOWN = "outcome_unknown"
    MISCONFIGURED = "misconfigured"
    GONE = "gone"
    READ_ONLY = "read_only"

    # What happened to the daemon or to a node.
    JOINED = "joined"
    CONFIG_LOADED = "config_loaded"
    CONFIG_REJECTED = "config_rejected"
    GCS_UNREACHABLE = "gcs_unreachable"
    CLOUD_UNREADABLE = "cloud_unreadable"
    JOURNAL_FAILING = "journal_failing"
    RIVAL_AUTOSCALER = "rival_autoscaler"
    STANDBY = "standby"
    STARTING = "starting"
    LISTING_LAG = "listing_lag"
    CLEANUP_PAUSED = "cleanup_paused"
    FOREIGN_WORKERS = "foreign_workers"
    ROUND_FAILED = "round_failed"


@dataclass(frozen=True, slots=True)
class Reason:
    code: Code
    detail: str
