"""A RayCluster on the real API server, with the test playing the KubeRay operator and kubelets."""

import itertools
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from tests.support.kube_server import Refused

NAME = "demo"
REPLICA_LABEL = "ray.io/worker-group-replica-name"
# What KubeRay grants to its autoscaler sidecar.
SIDECAR_ROLE = [
    {"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list", "watch", "patch"]},
    {"apiGroups": ["ray.io"], "resources": ["rayclusters"], "verbs": ["get", "patch"]},
]


def template(**limits):
    container = {"name": "ray", "image": "ray", "resources": {"limits": limits or {"cpu": "1"}}}
    return {"spec": {"containers": [container]}}


def group(name, **fields):
    return {"groupName": name, "template": template(), **fields}


def ray_cluster(*groups, annotations=None, **spec):
    return {
        "apiVersion": "ray.io/v1",
        "kind": "RayCluster",
        "metadata": {"name": NAME, "annotations": annotations or {}},
        "spec": {
            "enableInTreeAutoscaling": True,
            "headGroupSpec": {"template": template()},
            "workerGroupSpecs": list(groups),
            **spec,
        },
    }


def seconds_ago(seconds):
    return (datetime.now(UTC) - timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%SZ")


class KubeRayOperator:
    def __init__(self, server, cluster, account_dir):
        self.server = server
        self.namespace = server.new_namespace()
        self.name = cluster["metadata"]["name"]
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        clusters = f"/apis/ray.io/v1/namespaces/{self.namespace}/rayclusters"
        self.path = f"{clusters}/{self.name}"
        self._serials = itertools.count(1)
        server.create(clusters, cluster)
        self.head = self.add_pod("headgroup", kind="head")
        self.run(self.head)
        self.account = server.new_account(self.namespace, SIDECAR_ROLE)
        self.token_file = account_dir / "token"
        account_dir.mkdir(exist_ok=True)
        self.token_file.write_text(server.new_token(self.account))
        (account_dir / "ca.crt").write_bytes(server.ca_file.read_bytes())
        self.sidecar_environment = {
            "RAY_CLUSTER_NAME": self.name,
            "RAY_CLUSTER_NAMESPACE": self.namespace,
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(server.port),
            "AUTOSCALERD_SERVICE_ACCOUNT_DIR": str(account_dir),
        }

    def groups(self):
        specs = self.server.get(self.path)["spec"]["workerGroupSpecs"]
        return {spec["groupName"]: spec for spec in specs}

    def replicas(self, name):
        return self.groups()[name]["replicas"]

    def to_delete(self, name):
        return self.groups()[name].get("scaleStrategy", {}).get("workersToDelete", [])

    def _pointer_to(self, name):
        return f"/spec/workerGroupSpecs/{list(self.groups()).index(name)}"

    def edit(self, name, **fields):
        at = self._pointer_to(name)
        patch = [{"op": "add", "path": f"{at}/{k}", "value": v} for k, v in fields.items()]
        self.server.patch(self.path, patch)

    def remove(self, name):
        self.server.patch(self.path, [{"op": "remove", "path": self._pointer_to(name)}])

    def annotate(self, annotations):
        self.server.patch(self.path, {"metadata": {"annotations": annotations}})

    def pods(self, group_name):
        selector = f"ray.io/cluster={self.name},ray.io/group={group_name}"
        pods = self.server.get(f"{self.pods_path}?labelSelector={selector}")["items"]
        return {pod["metadata"]["name"]: pod for pod in pods}

    def reconcile(self):
        """One pass, as KubeRay makes it with autoscaling on. Returns the pods that it made."""
        made = []
        for name, spec in self.groups().items():
            doomed = spec.get("scaleStrategy", {}).get("workersToDelete", [])
            replicas, kept = {}, 0
            for pod_name, pod in self.pods(name).items():
                replica = pod["metadata"]["labels"].get(REPLICA_LABEL, pod_name)
                replicas.setdefault(replica, {})[pod_name] = pod["status"]["phase"]
            for hosts in replicas.values():
                broken = len(hosts) < spec["numOfHosts"] or "Failed" in hosts.values()
                if broken or spec.get("suspend") or hosts.keys() & doomed:
                    for pod_name in hosts:
                        self.delete(pod_name)
                else:
                    kept += 1
            wanted = min(max(spec["replicas"], spec["minReplicas"]), spec["maxReplicas"])
            for _ in range(0 if spec.get("suspend") else wanted - kept):
                replica = f"{name}-{next(self._serials)}" if spec["numOfHosts"] > 1 else None
                made += [self.add_pod(name, replica=replica) for _ in range(spec["numOfHosts"])]
        return made

    def settle(self):
        """A pass in which every new pod starts at once."""
        return [self.run(name) for name in self.reconcile()]

    def add_pod(self, group_name, *, kind="worker", replica=None, cluster=None, **spec):
        cluster = cluster or self.name
        name = f"{cluster}-{group_name}-{kind}-{next(self._serials):05}"
        labels = {"ray.io/cluster": cluster, "ray.io/group": group_name, "ray.io/node-type": kind}
        labels |= {REPLICA_LABEL: replica} if replica else {}
        pod = {"metadata": {"name": name, "labels": labels}, "spec": template()["spec"] | spec}
        self.server.create(self.pods_path, pod)
        return name

    def delete(self, name):
        with suppress(Refused):
            self.server.call("DELETE", f"{self.pods_path}/{name}")

    def set_status(self, name, **status):
        self.server.patch(f"{self.pods_path}/{name}/status", {"status": status})

    def run(self, name, ip=None):
        ip = ip or f"10.0.0.{int(name[-5:]) % 250 + 1}"
        running = [container_status("ray", running={})]
        self.set_status(name, phase="Running", podIP=ip, conditions=[], containerStatuses=running)
        return name

    def refuse_to_schedule(self, name, for_s=0, reason="Unschedulable"):
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": reason,
            "message": "0/3 nodes are available",
            "lastTransitionTime": seconds_ago(for_s),
        }
        self.set_status(name, conditions=[condition])

    def hold_container(self, name, reason, for_s=0):
        since = seconds_ago(for_s)
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": since}
        waiting = container_status("ray", waiting={"reason": reason})
        self.set_status(name, conditions=[scheduled], containerStatuses=[waiting])


def container_status(name, **state):
    return {"name": name, "image": name, "ready": False, "restartCount": 0, "state": state}
