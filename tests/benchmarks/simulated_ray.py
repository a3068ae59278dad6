"""Ray's own v2 scheduler in the daemon's place, against the simulated head and cloud.

It decides launches and idle removals every 5 s, as in Ray. Its launches are not paced, and reach
the cloud at once, which shortens its waits.
"""

import logging

from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
from ray.autoscaler.v2.schema import AutoscalerInstance
from ray.core.generated import autoscaler_pb2 as wire
from ray.core.generated.instance_manager_pb2 import Instance, NodeKind

from autoscalerd.model.cluster import RayStatus
from autoscalerd.model.resources import to_quantities
from autoscalerd.whatif.runner import Trial

PERIOD_S = 5.0


class UnderRay(Trial):
    def start_autoscaler(self):
        logging.getLogger("ray").setLevel(logging.ERROR)
        self._types = {t.name: t for t in self._candidate.policy.node_types if t.max_workers}
        self._last = None
        self._tick()

    def _tick(self):
        self.clock.loop.call_later(PERIOD_S, self._tick)
        now, requests = self.clock.now(), self.head.demand().requests
        expired = any(
            not raylet.runs and now - raylet.idle_since > self._types[name].idle_timeout_s
            for raylet in self.head.work.raylets.values()
            if (name := raylet.node_type)
        )
        inputs = requests, self.head.joins_and_deaths
        if expired or (requests and inputs != self._last):  # otherwise it would decide nothing
            self._last = inputs
            self._decide(requests)

    def _decide(self, requests):
        self.head.forget_dead_nodes(keep=())
        shown = {node.instance_id: node for node in self.head.state().nodes}
        reply = ResourceDemandScheduler().schedule(
            SchedulingRequest(
                disable_launch_config_check=True,
                max_num_nodes=self._candidate.policy.max_workers,
                idle_timeout_s=min(kind.idle_timeout_s for kind in self._types.values()),
                node_type_configs={
                    name: NodeTypeConfig(
                        name, t.min_workers, t.max_workers, resources=to_quantities(t.resources)
                    )
                    for name, t in self._types.items()
                },
                resource_requests=[_request(request) for request in requests],
                current_instances=[_instance(m, shown.get(m.id)) for m in self.cloud.billed()],
            )
        )
        for launch in reply.to_launch:
            for _ in range(launch.count):
                self.cloud.create(self._types[launch.instance_type], {})
        for machine in self.cloud.find(entry.instance_id for entry in reply.to_terminate):
            if machine.raylet and self.head.drain(machine.raylet.node_id, only_if_idle=True):
                self.cloud.terminate(machine)


def _request(request):
    bundle = wire.ResourceRequest(resources_bundle=to_quantities(dict(request.shape.resources)))
    return wire.ResourceRequestByCount(request=bundle, count=request.count)


def _instance(machine, node):
    state = node and wire.NodeState(
        node_id=node.node_id,
        ray_node_type_name=node.node_type,
        total_resources=to_quantities(node.total),
        available_resources=to_quantities(node.available),
        status=wire.IDLE if node.status is RayStatus.IDLE else wire.RUNNING,
        idle_duration_ms=int(1000 * node.idle_s),
    )
    instance = Instance(
        instance_id=machine.id,
        instance_type=machine.node_type.name,
        node_id=node.node_id.hex() if node else "",
        node_kind=NodeKind.WORKER,
        status=Instance.RAY_RUNNING if node else Instance.ALLOCATED,
    )
    return AutoscalerInstance(cloud_instance_id=machine.id, ray_node=state, im_instance=instance)
