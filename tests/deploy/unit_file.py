"""Reads the systemd unit and its drop-in."""

from collections import defaultdict

from tests.support.programs import ROOT

UNIT = ROOT / "deploy/systemd/autoscalerd.service"
DROP_IN = ROOT / "deploy/systemd/ray-up.conf"


def directives(path=UNIT):
    """Each directive's values, in order."""
    found = defaultdict(list)
    for line in path.read_text().splitlines():
        name, is_directive, value = line.partition("=")
        if is_directive and not name.startswith("#"):
            found[name].append(value)
    return found
