"""The SDK, the driver protocol, config keys, flags and reason codes of each release still work."""

from pathlib import Path

import pytest

from tests.compatibility.surface import surface

RELEASES = sorted(Path(__file__).parent.glob("release-*.txt"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return set(request.param.read_text().splitlines())


def test_every_released_name_is_still_there(released):
    assert {line for line in released - surface() if not line.endswith(" required")} == set()


def test_nothing_released_requires_more_than_it_did(released):
    added = (line for line in surface() - released if line.endswith(" required"))
    assert [line for line in added if line.rsplit(" ", 2)[0] in released] == []
