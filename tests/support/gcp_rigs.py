"""Node types and helpers that the tests of the GCP driver share."""

from dataclasses import replace

from tests.support.fake_gcp_resources import IMAGE, ZONES
from tests.support.vm_drivers import Drivers

NEVER = 3600  # only `settle` moves things on
BOOT_DISK = {"boot": True, "initializeParams": {"diskSizeGb": "50", "sourceImage": IMAGE}}
MACHINE = {"machineType": "n2-standard-4", "disks": [BOOT_DISK]}
T4 = {
    "machineType": "n1-standard-2",
    "guestAccelerators": [{"acceleratorType": "nvidia-tesla-t4", "acceleratorCount": 2}],
}


def tpu(size="v4-16", **others):
    machine = {"acceleratorType": size, "runtimeVersion": "tpu-ubuntu2204-base"}
    return dict.fromkeys(MACHINE) | machine | others


def boot_disk(**parameters):
    changed = BOOT_DISK["initializeParams"] | parameters
    return {"disks": [BOOT_DISK | {"initializeParams": changed}]}


def gcp_file(cloud, worker=None, **changes):
    """Workers start Ray through cloud-init, so a test only has to tell its GCS that they joined."""
    provider = cloud.provider | {"cache_stopped_nodes": True, "other_zones": [ZONES[1]]}
    worker = worker or {"node_config": MACHINE, "resources": {"CPU": 2}}
    tuning = {"worker_setup": "cloud-init", "damp_short_tasks": False, "list_interval_s": 0.2}
    return {
        "cluster_name": "demo",
        "max_workers": 100,
        "provider": provider,
        "head_node_type": "head",
        "available_node_types": {"head": {"node_config": MACHINE}, "cpu": worker},
        "autoscalerd": tuning,
        **changes,
    }


class GcpDrivers(Drivers):
    def settings(self, provider=None, node_config=None, **top_level):
        written = self.node_config | (node_config or {})
        worker = {"max_workers": 200, "node_config": {k: v for k, v in written.items() if v}}
        types = {"head": {"node_config": self.node_config}, "cpu": worker}
        return super().settings(provider, **{"available_node_types": types} | top_level)


async def launch(rig, count=1, **changes):
    return await rig.driver.launch(replace(await rig.request(count), **changes))
