"""Workers on Alibaba Cloud ECS."""

import base64
import time
from collections.abc import Mapping, Sequence
from typing import Any

from autoscalerd.config.file_rules import FileRules
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import Findings
from autoscalerd.model.tags import Tags
from autoscalerd.providers.aliyun import batches, instances, options
from autoscalerd.providers.aliyun.api import Api, Json
from autoscalerd.providers.aliyun.bootstrap import DEFAULT_KEY_NAME, bootstrap
from autoscalerd.providers.aliyun.file_rules import FILE_RULES
from autoscalerd.providers.aliyun.options import EC2_KEYS, NodeConfig
from autoscalerd.providers.driver import (
    Capabilities,
    Driver,
    DriverContext,
    Failures,
    Instance,
    InstanceState,
    LaunchRequest,
)
from autoscalerd.providers.errors import Misconfigured, NoCapacity
from autoscalerd.providers.hardware import ray_resources

_NOTICE_S = 240.0  # of five minutes, some have passed by the time that a list shows the notice
_MOST_USER_DATA_BYTES = 32 * 1024


class AliyunDriver(Driver):
    capabilities = Capabilities(
        launch_batch=100,
        start_batch=100,
        stop_batch=100,
        terminate_batch=100,
        tag_batch=50,
        concurrent_writes=4,
        can_stop=True,
        takes_user_data=True,
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        self._options = options.provider_options(context.settings)
        self._api = Api(self._options, context.settings.provider.endpoint)
        self._heads: dict[str, Json] = {}  # by address
        self._notices: dict[str, float] = {}  # ECS gives no deadline, so we keep the first we set

    @classmethod
    def file_rules(cls, provider: Mapping[str, Any]) -> FileRules:
        return FILE_RULES

    @classmethod
    def check(cls, settings: Settings) -> Findings:
        return options.check(settings)

    async def list_instances(self) -> Sequence[Instance]:
        listed, notices = [], {}
        async for record in instances.by_cluster(self._api, self.context.settings.cluster_name):
            instance_id = record["InstanceId"]
            if instances.is_being_reclaimed(record):
                notices[instance_id] = self._notices.get(instance_id, time.time() + _NOTICE_S)
            listed.append(instances.to_instance(record, notices.get(instance_id)))
        self._notices = notices
        return listed

    async def describe(self, node_type: NodeTypeSettings) -> TypeFacts:
        config = options.node_config(node_type)
        reply = await self._api.call("DescribeInstanceTypes", InstanceTypes=[config.InstanceType])
        sizes = {size["InstanceTypeId"]: size for size in reply["InstanceTypes"]["InstanceType"]}
        if not (size := sizes.get(config.InstanceType)):
            raise Misconfigured(f"ECS has no instance type {config.InstanceType}")
        gpus = size.get("GPUAmount", 0), size.get("GPUSpec", "")
        return TypeFacts(
            resources=ray_resources(size["CpuCoreCount"], size["MemorySize"], *gpus),
            instance_type=config.InstanceType,
            zones=await self._v_switches(config) if node_type.max_workers else ("",),
            spot=config.SpotStrategy != "NoSpot",
        )

    async def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        config = options.node_config(request.node_type)
        tags = {**{t.Key: t.Value for t in config.Tag}, **request.tags}
        groups = await self._security_groups(config)
        default_key = None if request.user_data else DEFAULT_KEY_NAME
        parameters = {
            "InstanceName": f"ray-{request.token}",
            **config.model_dump(exclude=set(EC2_KEYS)),
            "VSwitchId": request.zone or (await self._v_switches(config))[0],
            "SecurityGroupId": groups[0] if len(groups) == 1 else None,
            "SecurityGroupIds": groups if len(groups) > 1 else None,
            "KeyPairName": config.KeyPairName or self._options.key_name or default_key,
            "UserData": _encode(request.user_data) or config.UserData or None,
            "Tag": _tag_list(tags),
            "Amount": request.count,
            "MinAmount": 1,  # without it, a launch is all or nothing
            "ClientToken": request.token,
        }
        reply = await self._api.call("RunInstances", **parameters)
        if not (ids := reply["InstanceIdSets"]["InstanceIdSet"]):
            raise NoCapacity("RunInstances made no instance")
        spot, pending = config.SpotStrategy != "NoSpot", InstanceState.PENDING
        return [Instance(id=i, state=pending, tags=tags, spot=spot, reusable=not spot) for i in ids]

    async def terminate(self, ids: Sequence[str]) -> Failures:
        return await batches.delete(self._api, ids)

    async def start(self, ids: Sequence[str]) -> Failures:
        done = ("Starting", "Running")
        return await batches.change_power(self._api, "StartInstances", ids, done=done)

    async def stop(self, ids: Sequence[str]) -> Failures:
        return await batches.change_power(
            self._api,
            "StopInstances",
            ids,
            done=("Stopping", "Stopped"),
            StoppedMode="StopCharging",
        )

    async def tag(self, ids: Sequence[str], tags: Tags) -> Failures:
        async def call(batch: Sequence[str]) -> Failures:
            await self._api.call(
                "TagResources", ResourceType="instance", ResourceId=batch, Tag=_tag_list(tags)
            )
            return {}

        return await batches.isolate(ids, call)

    async def bootstrap(self) -> Mapping[str, object]:
        return await bootstrap(self._api, self._options, self.context.settings)

    async def close(self) -> None:
        await self._api.close()

    async def _v_switches(self, config: NodeConfig) -> tuple[str, ...]:
        written = config.VSwitchId or self._options.v_switch_id
        return written or ((await self._head())["VpcAttributes"]["VSwitchId"],)

    async def _security_groups(self, config: NodeConfig) -> Sequence[str]:
        written = config.security_groups or self._options.security_group_id
        return written or sorted((await self._head())["SecurityGroupIds"]["SecurityGroupId"])

    async def _head(self) -> Json:
        ip, cluster_name = self.context.head_ip(), self.context.settings.cluster_name
        if ip not in self._heads:
            self._heads[ip] = await instances.find_head(self._api, cluster_name, ip)
        return self._heads[ip]


def _tag_list(tags: Tags) -> list[dict[str, str]]:
    return [{"Key": key, "Value": value} for key, value in sorted(tags.items())]


def _encode(user_data: str) -> str:
    data = user_data.encode()
    if len(data) > _MOST_USER_DATA_BYTES:
        raise Misconfigured(f"user data takes {len(data)} bytes, and ECS allows 32 KB")
    return base64.b64encode(data).decode()
