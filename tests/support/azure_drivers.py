"""Our driver and Ray's provider class, each pointed at the fake Azure."""

from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from tests.support.fake_azure import NO_ROOM, NODE_CONFIG, FakeAzure
from tests.support.vm_drivers import Drivers


class AzureDrivers(Drivers):
    def __init__(self, cloud, folder):
        super().__init__(cloud, folder, NODE_CONFIG)
        self.top_level, self.worker_keys = {}, {}

    def rig(self, provider=None, *, tags=None, **parameters):
        """`parameters` change the worker's `azure_arm_parameters`."""
        worker = {
            "max_workers": 200,
            "node_config": self.config(**parameters) | {"tags": tags or {}},
        }
        types = {"head": {"node_config": NODE_CONFIG}, "cpu": worker | self.worker_keys}
        return replace(
            super().rig(provider, available_node_types=types, **self.top_level),
            many=55,
            without_instance_type=lambda _: self.config(**parameters | {"vmSize": None}),
            fail_late=lambda: self.cloud.late_failures.append(NO_ROOM),
            deny=partial(self.cloud.denying, "Microsoft.Compute/virtualMachines/delete"),
        )

    @staticmethod
    def config(**changes):
        parameters = NODE_CONFIG["azure_arm_parameters"] | changes
        return {"azure_arm_parameters": {k: v for k, v in parameters.items() if v is not None}}


def azure_file(cloud, worker=None, **changes):
    """Workers start Ray through cloud-init, so a test only has to tell its GCS that they joined."""
    types = {"head": {"node_config": {}}, "cpu": worker or {"node_config": NODE_CONFIG}}
    tuning = {"worker_setup": "cloud-init", "damp_short_tasks": False, "list_interval_s": 0.2}
    return {
        "cluster_name": "demo",
        "max_workers": 100,
        "provider": cloud.provider,
        "head_node_type": "head",
        "available_node_types": types,
        "autoscalerd": tuning,
        **changes,
    }


@asynccontextmanager
async def azure_drivers(folder, monkeypatch):
    with FakeAzure() as cloud:
        for name, value in cloud.environment.items():
            monkeypatch.setenv(name, value)
        drivers = AzureDrivers(cloud, folder)
        yield drivers
        await drivers.close()


def point_ray_at(cloud, monkeypatch):
    """Ray's class takes no endpoint, and asks metadata servers which cloud it is on."""
    from azure.core.pipeline.policies import HeadersPolicy
    from ray.autoscaler._private._azure import config, node_provider

    monkeypatch.setattr(node_provider, "get_cloud_from_metadata_requests", lambda: "azure")
    monkeypatch.setattr(node_provider, "DefaultAzureCredential", lambda **_: object())
    # The SDK's own policy sends no token over plain HTTP.
    signing = HeadersPolicy({"Authorization": f"Bearer {cloud.issue_token()}"})
    local = {"base_url": cloud.url, "authentication_policy": signing, "polling_interval": 0.01}
    for module, name in (
        (node_provider, "ComputeManagementClient"),
        (node_provider, "NetworkManagementClient"),
        (node_provider, "ResourceManagementClient"),
        (config, "DeploymentsMgmtClient"),
    ):
        monkeypatch.setattr(module, name, partial(getattr(module, name), retry_total=0, **local))
    return node_provider.AzureNodeProvider
