"""A large, busy cluster for the scale benchmark, in the GCS stand-in and the fake cloud."""

from random import Random

from google.protobuf.json_format import ParseDict

from autoscalerd.model import tags as tag
from tests.benchmarks.planner_cases import GIB, demand, node_types
from tests.support.scenes import aliyun_file

SHAPES = 100
BUNDLES_PER_NODE = 100
ROOM_TO_GROW = 0.1
GCS_SECONDS_PER_BYTE = 0.03 / 2**20  # Ray 2.61 sent 280 kB in 11 ms, and an empty reply in 2.5


class BusyCluster:
    """Twelve types of node, all full but for a share that changes whenever `churn` is called."""

    def __init__(self, gcs, cloud, size, share_with_room):
        self._gcs, self._rng = gcs, Random(0)
        types = node_types(self._rng)
        self.config = aliyun_file(
            cloud,
            max_workers=round(size * (1 + ROOM_TO_GROW)),
            autoscalerd={"worker_setup": "cloud-init", "replace_outdated": False},
        )
        head = self.config["available_node_types"]["head"]
        self.config["available_node_types"] = {"head": head} | {
            name: node_type | head for name, node_type in types.items()
        }
        self._nodes = [self._add(cloud, *self._rng.choice([*types.items()])) for _ in range(size)]
        self._changed_each_time = round(size * share_with_room)
        self._with_room = []
        self._requests = demand(self._rng, SHAPES, size * BUNDLES_PER_NODE)
        gcs.seconds_per_byte = GCS_SECONDS_PER_BYTE
        cloud.settle()

    def submit_work(self):
        with self._gcs.lock:
            ParseDict({"pending_resource_requests": self._requests}, self._gcs.state)

    def churn(self):
        """Tasks end and others arrive, so that no round can reuse the last one's plan."""
        with self._gcs.lock:
            for node in self._with_room:
                node.available_resources["CPU"] = 0
            self._with_room = self._rng.sample(self._nodes, self._changed_each_time)
            for node in self._with_room:
                cpus = int(node.total_resources["CPU"])
                node.available_resources["CPU"] = self._rng.randrange(cpus)
            for request in self._gcs.state.pending_resource_requests:
                request.count += self._rng.randrange(2)

    def _add(self, cloud, name, node_type):
        tags = tag.birth_tags("demo", self._gcs.cluster_id.hex(), name, "a" * 52, "b" * 32)
        vm = cloud.add_instance(tags | {tag.NODE_STATUS: tag.STATUS_UP_TO_DATE})
        constant = {f"node:{vm.ip}": 1, "object_store_memory": 4 * GIB}
        labels = node_type["labels"] | {"ray.io/node-group": name}
        resources = node_type["resources"] | constant
        node = self._gcs.add_node(vm.id, name, resources, ip=vm.ip, labels=labels, busy=True)
        node.labels["ray.io/node-id"] = node.node_id.hex()
        free_memory = self._rng.randrange(resources["memory"] // GIB) * GIB
        node.available_resources.update(constant | {"memory": free_memory})
        node.node_activity.append("Resource: CPU currently in use.")
        return node
