"""EC2's instances and tags, in our terms."""

from collections.abc import Iterable

from autoscalerd.model import tags as tag
from autoscalerd.providers.aws.client import Json
from autoscalerd.providers.driver import Instance, InstanceState

LISTED_STATES = {
    "pending": InstanceState.PENDING,
    "running": InstanceState.RUNNING,
    "stopping": InstanceState.STOPPING,
    "stopped": InstanceState.STOPPED,
    "shutting-down": InstanceState.TERMINATING,
}
_NAME = "Name"  # where Ray stores the node's name, for the console to show


def to_ec2_tags(tags: tag.Tags) -> list[Json]:
    return [{"Key": _NAME if k == tag.NODE_NAME else k, "Value": v} for k, v in tags.items()]


def from_ec2_tags(tags: Iterable[Json]) -> dict[str, str]:
    return {tag.NODE_NAME if t["Key"] == _NAME else t["Key"]: t.get("Value", "") for t in tags}


def to_instance(found: Json) -> Instance:
    lifecycle, launched = found.get("InstanceLifecycle"), found.get("LaunchTime")
    return Instance(
        id=found["InstanceId"],
        state=LISTED_STATES.get(found["State"]["Name"], InstanceState.TERMINATING),
        tags=from_ec2_tags(found.get("Tags", ())),
        private_ip=found.get("PrivateIpAddress", ""),
        zone=found.get("Placement", {}).get("AvailabilityZone", ""),
        spot=lifecycle == "spot",
        reusable=not lifecycle and found.get("RootDeviceType") != "instance-store",
        launched_at=launched.timestamp() if launched else None,
    )
