"""Ray's own scheduler, on the planner benchmark's problems."""

import time
from random import Random

from google.protobuf.json_format import ParseDict
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated.autoscaler_pb2 import ClusterResourceState
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from tests.benchmarks.planner_cases import Case, cpus, node_types


def ray_plan(case: Case) -> tuple[dict[str, int], float]:
    """Launch counts and CPU seconds of one call of Ray's v2 scheduler."""
    state = ParseDict(case.state(), ClusterResourceState())
    request = SchedulingRequest(
        disable_launch_config_check=True,
        idle_timeout_s=300,
        node_type_configs={
            name: NodeTypeConfig(
                name, 0, t["max_workers"], resources=t["resources"], labels=t["labels"]
            )
            for name, t in case.types.items()
        },
        resource_requests=list(state.pending_resource_requests),
        gang_resource_requests=list(state.pending_gang_resource_requests),
        cluster_resource_constraints=list(state.cluster_resource_constraints),
        current_instances=[
            AutoscalerInstance(
                cloud_instance_id=node.instance_id,
                ray_node=node,
                im_instance=Instance(
                    instance_id=node.instance_id,
                    instance_type=node.ray_node_type_name,
                    node_id=node.node_id.hex(),
                    node_kind=NodeKind.WORKER,
                    status=Instance.RAY_RUNNING,
                ),
            )
            for node in state.node_states
        ],
    )
    started = time.process_time()
    reply = ResourceDemandScheduler().schedule(request)
    seconds = time.process_time() - started
    return {launch.instance_type: launch.count for launch in reply.to_launch}, seconds


def burst_seconds() -> float:
    """What it takes to plan 10,000 one-CPU bundles on an empty cluster."""
    return ray_plan(Case(node_types(Random(0)), requests=cpus(10_000)))[1]
