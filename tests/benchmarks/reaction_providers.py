"""Ray's fake multi-node provider, noting when it is asked for a node. It starts real raylets."""

import time
from pathlib import Path

from ray.autoscaler._private.fake_multi_node.node_provider import FakeMultiNodeProvider


class TimedProvider(FakeMultiNodeProvider):
    def create_node_with_resources_and_labels(self, *arguments, **options):
        with Path(self.provider_config["calls"]).open("a") as calls:
            print(time.time(), file=calls)
        return super().create_node_with_resources_and_labels(*arguments, **options)
