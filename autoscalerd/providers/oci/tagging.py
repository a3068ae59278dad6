"""Fits tags into the ten that OCI allows an instance."""

import re

from autoscalerd.model import tags as tag
from autoscalerd.model.tags import Tags
from autoscalerd.providers.errors import Misconfigured
from autoscalerd.providers.oci.api import Api
from autoscalerd.providers.oci.errors import NotFound

_MOST_TAGS = 10
_LONGEST_VALUE = 256
_KEY = re.compile(r"[!-\-/-~]{1,100}")  # printable ASCII, but for the space and the period
# Ray's tags and ours fill all ten, so these give way to others. Nothing reads the first, and
# without the second a reused node only has its files copied again.
_EXPENDABLE = (tag.NODE_NAME, tag.MOUNTS_HASH)
SKYPILOT_SPOT = "sky_spot_flag"  # SkyPilot's provider fails on an instance that lacks it


async def write(api: Api, instance_id: str, tags: Tags) -> None:
    """A write replaces the whole map, so the etag guards what others wrote meanwhile."""
    current = await api.send("GET", "instances", instance_id)
    record, guard = current.json(), {"if-match": current.headers["etag"]}
    old = record.get("freeformTags") or {}
    if (new := merge(old, tags)) == old:
        return
    try:
        await api.send("PUT", "instances", instance_id, body={"freeformTags": new}, headers=guard)
    except Misconfigured as error:
        # OCI may refuse any edit of a preemptible instance. As it is never reused, the tags that
        # it was born with are enough.
        if isinstance(error, NotFound) or not record.get("preemptibleInstanceConfig"):
            raise


def merge(old: Tags, new: Tags) -> dict[str, str]:
    replaced = {key.lower() for key in new}  # OCI's keys ignore case
    merged = {**{key: value for key, value in old.items() if key.lower() not in replaced}, **new}
    for key in (*_EXPENDABLE, SKYPILOT_SPOT):
        if len(merged) > _MOST_TAGS:
            merged.pop(key, None)
    if len(merged) > _MOST_TAGS:
        raise Misconfigured("OCI allows an instance ten free-form tags; use defined tags for yours")
    return merged


def fault_in_user_tags(tags: Tags) -> str:
    if len(tags) > len(_EXPENDABLE):
        return "may hold two tags at most, since the autoscaler needs the rest; use defined_tags"
    if not all(_KEY.fullmatch(key) and len(value) <= _LONGEST_VALUE for key, value in tags.items()):
        return "keys take 100 ASCII characters with no space or period, and values 256 characters"
    return ""
