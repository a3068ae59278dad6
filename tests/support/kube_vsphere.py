"""A VMRayCluster on the real API server, with the test playing its operator."""

import itertools

from tests.support.kube_ray import seconds_ago

NAME = "ahead"  # Ray's own provider takes every VM of a cluster so named for a head
HEAD = f"{NAME}-h-abcd1234"
# What the operator grants to the head, as far as we use it.
HEAD_ROLE = [
    {"apiGroups": ["vmray.broadcom.com"], "resources": ["vmrayclusters"], "verbs": ["get", "patch"]}
]


def vm_ray_cluster(types):
    common = {
        "available_node_types": {
            name: {"min_workers": 0, "max_workers": 9, **stated} for name, stated in types.items()
        },
        "max_workers": 9,
        "storage_class": "fast",
        "vm_image": "vmi-1",
        "vm_password_salt_hash": "salted",
        "vm_user": "ray",
    }
    return {
        "apiVersion": "vmray.broadcom.com/v1alpha1",
        "kind": "VMRayCluster",
        "metadata": {"name": NAME, "labels": {"vmray.kubernetes.io/head-nounce": "abcd1234"}},
        "spec": {"common_node_config": common, "head_node": {"node_type": "head"}},
    }


def failure(kind, reason, message):
    return {
        "type": kind,
        "status": "False",
        "reason": reason,
        "message": message,
        "lastTransitionTime": seconds_ago(0),
    }


class VmRayOperator:
    def __init__(self, server, types, account_dir):
        self.server = server
        self.namespace = server.new_namespace()
        clusters = f"/apis/vmray.broadcom.com/v1alpha1/namespaces/{self.namespace}/vmrayclusters"
        self.path = f"{clusters}/{NAME}"
        self._addresses = (f"10.1.0.{n}" for n in itertools.count(2))
        server.create(clusters, vm_ray_cluster(types))
        self.set_status(head_node_status={"vm_status": "running", "ip": "10.1.0.1"})
        self.token_file = account_dir / "token"
        self.grant()

    def grant(self, *rules):
        """Puts the token of an account with the head's role, and these rules, in the token file."""
        account = self.server.new_account(self.namespace, [*rules, *HEAD_ROLE])
        self.token_file.write_text(self.server.new_token(account))

    def mark_as_made_by_ray_up(self):
        self.server.patch(self.path, {"metadata": {"labels": {"vmray.io/created-by": "ray-cli"}}})

    def store_ssh_key(self, key):
        secret = {"metadata": {"name": f"{NAME}-ssh-key"}, "stringData": {"ssh-pvt-key": key}}
        self.server.create(f"/api/v1/namespaces/{self.namespace}/secrets", secret)

    def read(self):
        return self.server.get(self.path)

    def desired(self):
        return self.read()["spec"].get("autoscaler_desired_workers", {})

    def set_desired(self, workers):
        self.server.patch(self.path, {"spec": {"autoscaler_desired_workers": workers}})

    def set_status(self, **status):
        self.server.patch(f"{self.path}/status", {"status": status})

    def set_vm(self, name, **status):
        self.set_status(current_workers={name: status})

    def reconcile(self):
        """One pass, which takes each VM one step further."""
        desired, current = self.desired(), self.read()["status"].get("current_workers", {})
        steps = dict.fromkeys(current.keys() - desired.keys())
        for name in desired:
            match current.get(name, {}).get("vm_status"):
                case None | "failure":
                    steps[name] = {"vm_status": "initialized"}
                case "initialized":
                    steps[name] = {"vm_status": "running", "ip": next(self._addresses)}
        self.set_status(current_workers=steps)
