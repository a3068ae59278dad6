"""Instance tags: Ray's, which we write as Ray does, and the one that is ours."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

Tags = Mapping[str, str]

CLUSTER_NAME = "ray-cluster-name"
NODE_KIND = "ray-node-type"
NODE_TYPE = "ray-user-node-type"
NODE_NAME = "ray-node-name"
NODE_STATUS = "ray-node-status"
LAUNCH_HASH = "ray-launch-config"
RUNTIME_HASH = "ray-runtime-config"
MOUNTS_HASH = "ray-file-mounts-contents"
LAUNCH_TOKEN = "ray-launch-request"
OWNER = "autoscalerd"

KIND_HEAD = "head"
KIND_WORKER = "worker"
STATUS_UNINITIALIZED = "uninitialized"
STATUS_UP_TO_DATE = "up-to-date"

OWNER_FORMAT = 1


@dataclass(frozen=True, slots=True)
class Owner:
    """Our data shares one tag, since OCI has only one to spare.

    Its value is `v=1/cluster=ID[/stopped=TIME][/adopted=HASH][/config=HASH][/price=AMOUNT]`
    and then `[/h=HASH]`. Readers skip fields that they do not know. At its longest it fills the
    157 characters that GCP's labels hold.
    """

    cluster_id: str
    stopped_at: int | None = None  # Unix seconds; set on instances that we stopped
    adopted_under: str = ""  # on one that Ray launched: how its type's launch hash began then
    config_hash: str = ""  # of what outdates a node beyond Ray's launch hash
    price_per_hour: float | None = None  # when it last started
    head_hash: str = ""  # of the head's machine, port and zone

    def __str__(self) -> str:
        optional = {
            "stopped": self.stopped_at,
            "adopted": self.adopted_under,
            "config": self.config_hash,
            "price": None if self.price_per_hour is None else f"{self.price_per_hour:.10g}",
            "h": self.head_hash,
        }
        fields = (f"/{key}={value}" for key, value in optional.items() if value not in (None, ""))
        return f"v={OWNER_FORMAT}/cluster={self.cluster_id}{''.join(fields)}"

    @classmethod
    def read(cls, tags: Tags) -> Self | None:
        """None without our tag. A value that we cannot read belongs to no cluster we know."""
        if OWNER not in tags:
            return None
        fields = dict(part.partition("=")[::2] for part in tags[OWNER].split("/"))
        if fields.get("v") != str(OWNER_FORMAT):
            return cls("unknown")
        stopped = fields.get("stopped", "")
        return cls(
            fields.get("cluster", "unknown"),
            int(stopped) if stopped.isdecimal() else None,
            fields.get("adopted", ""),
            fields.get("config", ""),
            _read_price(fields.get("price", "")),
            fields.get("h", ""),
        )


def _read_price(text: str) -> float | None:
    try:
        return price if 0 <= (price := float(text)) < 1e9 else None
    except ValueError:
        return None


def birth_tags(
    cluster_name: str, cluster_id: str, node_type: str, launch_hash: str, token: str
) -> dict[str, str]:
    return {
        CLUSTER_NAME: cluster_name,
        NODE_KIND: KIND_WORKER,
        NODE_TYPE: node_type,
        NODE_NAME: f"ray-{cluster_name}-worker",
        NODE_STATUS: STATUS_UNINITIALIZED,
        LAUNCH_HASH: launch_hash,
        LAUNCH_TOKEN: token,
        OWNER: str(Owner(cluster_id)),
    }
