"""Turns a cloud's description of a machine into Ray's resources."""

import re

_RAY_SHARE_OF_MEMORY = 0.7  # the rest is left to the object store
_GPU_MODEL = re.compile(r"(?<![A-Z0-9])[A-Z]{1,2}\d{1,4}[A-Z]?(?![A-Z0-9])")


def ray_memory(memory_gib: float) -> float:
    return float(int(memory_gib * 2**30 * _RAY_SHARE_OF_MEMORY))


def ray_resources(cpus: float, memory_gib: float, gpus: int, gpu_name: str) -> dict[str, float]:
    """`gpu_name` is the vendor's own text, such as "NVIDIA® Tesla® V100"."""
    resources = {"CPU": float(cpus), "memory": ray_memory(memory_gib)}
    if gpus:
        resources["GPU"] = float(gpus)
        if model := _GPU_MODEL.search(gpu_name):
            resources[f"accelerator_type:{model[0]}"] = 1.0
    return resources
