"""An instance type's resources, as Ray would detect them."""

from autoscalerd.providers.aws.client import AwsClient, Json
from autoscalerd.providers.errors import Misconfigured
from autoscalerd.providers.hardware import ray_memory


async def detect_resources(ec2: AwsClient, launch: Json) -> dict[str, float]:
    name = launch["InstanceType"]
    reply = await ec2.call("describe_instance_types", InstanceTypes=[name])
    if not reply.get("InstanceTypes"):
        raise Misconfigured(f"this region has no instance type {name}")
    found = reply["InstanceTypes"][0]
    return {
        "CPU": _cpus(found["VCpuInfo"], launch.get("CpuOptions", {})),
        "memory": ray_memory(found["MemoryInfo"]["SizeInMiB"] / 1024),
        **_accelerators(found),
    }


def _cpus(usual: Json, chosen: Json) -> int:
    usual_threads = usual.get("DefaultThreadsPerCore", 1)
    cores = chosen.get("CoreCount", usual["DefaultVCpus"] // usual_threads)
    return int(cores * chosen.get("ThreadsPerCore", usual_threads))


def _accelerators(found: Json) -> dict[str, float]:
    for gpu in found.get("GpuInfo", {}).get("Gpus", ()):
        # A slice of a GPU is listed with a count of 0, and is one device to Ray.
        return {"GPU": gpu["Count"] or 1, f"accelerator_type:{gpu['Name']}": 1}
    for device in found.get("NeuronInfo", {}).get("NeuronDevices", ()):
        cores = device["Count"] * device["CoreInfo"]["Count"]
        return {"neuron_cores": cores, "accelerator_type:aws-neuron-core": 1}
    return {}
