"""Fits our tag into GCP's labels, whose values are at most 63 of `a-z0-9_-`."""

import base64

from autoscalerd.model import tags as tag

_LENGTH = 63
_KEYS = [f"{tag.OWNER}-{part}" for part in range(4)]


def to_labels(tags: tag.Tags) -> dict[str, str]:
    """Every part is written, so that nothing is left of a longer value."""
    labels = dict(tags)
    if (owner := labels.pop(tag.OWNER, None)) is not None:
        text = base64.b32encode(owner.encode()).decode().rstrip("=").lower()
        labels |= {key: text[n * _LENGTH : (n + 1) * _LENGTH] for n, key in enumerate(_KEYS)}
    return labels


def from_labels(labels: tag.Tags) -> dict[str, str]:
    tags = dict(labels)
    if text := "".join(tags.pop(key, "") for key in _KEYS):
        try:
            tags[tag.OWNER] = base64.b32decode(text + "=" * (-len(text) % 8), True).decode()
        except ValueError:
            tags[tag.OWNER] = text  # which belongs to no cluster that we know
    return tags
