"""The Cloud TPU API of the fake Google Cloud."""

import re
from datetime import UTC, datetime

from tests.support.fake_gcp_gateway import Gateway
from tests.support.fake_gcp_resources import TPUS
from tests.support.fake_vm_cloud import require

_LABEL_KEY, _LABEL_VALUE = r"[a-z][a-z0-9_-]{0,62}", r"[a-z0-9_-]{0,63}"


def check_labels(labels):
    require(len(labels) <= 64, 400, "invalid", "Too many labels")
    for key, value in labels.items():
        is_legal = re.fullmatch(_LABEL_KEY, key) and re.fullmatch(_LABEL_VALUE, value)
        require(is_legal, 400, "invalid", f"Invalid value for field 'labels': '{key}'")
    return labels


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")


class TpuApi(Gateway):
    """A node is a Vm whose id is its path, and which is RUNNING where the API says READY."""

    def __init__(self, **timing):
        super().__init__(**timing)
        self.tpu_errors = []  # each fails one creation, in its operation
        self.tpus_enabled = True
        self.unreachable = []
        self.host_ip = lambda node, n: f"10.{100 + n}.{node.ip.split('.', 2)[2]}"
        self._tpu_operations = {}

    def render_node(self, node):
        hosts, kind, topology = TPUS[node.launch["acceleratorType"]]
        shown = node.launch | {
            "name": node.id,
            "state": "READY" if node.state == "RUNNING" else node.state,
            "labels": dict(node.tags),
            "acceleratorConfig": {"type": kind, "topology": topology},
            "createTime": timestamp(node.created_at),
        }
        if node.state == "RUNNING":
            shown["networkEndpoints"] = [{"ipAddress": self.host_ip(node, n)} for n in range(hosts)]
        return shown

    def tpu_nodes_create(self, call, body):
        name = call["nodeId"]
        require(re.fullmatch(r"[a-z][-a-z0-9]{0,62}", name), 400, "INVALID_ARGUMENT", "nodeId")
        path = f"{_parent(call)}/nodes/{name}"
        require(path not in self.vms, 409, "ALREADY_EXISTS", f"Resource '{path}' already exists")
        require(body.get("runtimeVersion"), 400, "INVALID_ARGUMENT", "runtimeVersion is required")
        config = body.get("acceleratorConfig")
        require(bool(config) != bool(body.get("acceleratorType")), 400, "INVALID_ARGUMENT")
        by_shape = {shape[1:]: name for name, shape in TPUS.items()}
        size = by_shape.get((config["type"], config["topology"])) if config else None
        launch = {"acceleratorType": size} | {k: v for k, v in body.items() if v is not None}
        require(launch["acceleratorType"] in TPUS, 400, "INVALID_ARGUMENT", "No such accelerator")
        node = self.create_vm(path, "CREATING", check_labels(body.get("labels", {})), launch)
        error = self.tpu_errors.pop(0) if self.tpu_errors else None
        self.set_state(node, "CREATING", (self.boot_time(node), "" if error else "RUNNING"))
        return self._tpu_operation(call, node, error)

    def tpu_nodes_list(self, call, _):
        require(self.tpus_enabled, 403, "PERMISSION_DENIED", "Cloud TPU API has not been used")
        nodes = [n for path, n in self.listed.items() if path.startswith(f"{_parent(call)}/")]
        reply = self.page(nodes, call, "nodes")
        return reply | ({"unreachable": self.unreachable} if self.unreachable else {})

    def tpu_nodes_get(self, call, _):
        return self.render_node(self._node(call))

    def tpu_nodes_patch(self, call, body):
        node = self._node(call, idle=True)
        require(call["updateMask"] == "labels", 400, "INVALID_ARGUMENT", "updateMask")
        node.tags = check_labels(body["labels"])
        self.publish(node)
        return self._tpu_operation(call, node)

    def tpu_nodes_delete(self, call, _):
        node = self._node(call, idle=True)
        self.set_state(node, "DELETING", (self.stop_s, ""))
        return self._tpu_operation(call, node)

    def tpu_operations_get(self, call, _):
        name = f"{_parent(call)}/operations/{call['operationsId']}"
        node, error = self._tpu_operations[name]
        if node.coming:
            return {"name": name, "done": False}
        return {"name": name, "done": True} | ({"error": error} if error else {"response": {}})

    def _node(self, call, idle=False):
        node = self.vms.get(f"{_parent(call)}/nodes/{call['nodesId']}")
        require(node, 404, "NOT_FOUND", "The node was not found")
        require(not (idle and node.coming), 409, "ABORTED", "unable to queue the operation")
        return node

    def _tpu_operation(self, call, node, error=None):
        name = f"{_parent(call)}/operations/operation-{len(self._tpu_operations)}"
        self._tpu_operations[name] = node, error
        return {"name": name, "done": False}


def _parent(call):
    return f"projects/{call['projectsId']}/locations/{call['locationsId']}"
