"""The driver for EC2."""

import re
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import structlog

from autoscalerd.config.file_rules import FileRules
from autoscalerd.config.options import node_config_key, parse_options
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model import tags as tag
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import Findings
from autoscalerd.providers.aws.checking import check_aws
from autoscalerd.providers.aws.client import AwsClient, Json, filters
from autoscalerd.providers.aws.errors import error_code
from autoscalerd.providers.aws.file_rules import FILE_RULES
from autoscalerd.providers.aws.hardware import detect_resources
from autoscalerd.providers.aws.instances import LISTED_STATES, to_ec2_tags, to_instance
from autoscalerd.providers.aws.launch_spec import Blueprint, draw_up
from autoscalerd.providers.aws.options import AwsOptions
from autoscalerd.providers.aws.prices import Prices
from autoscalerd.providers.driver import (
    Capabilities,
    Driver,
    DriverContext,
    Failures,
    Instance,
    LaunchRequest,
)
from autoscalerd.providers.errors import Misconfigured, ProviderError

log = structlog.get_logger()

_PAGE = 200  # a page is parsed on the event loop
_SPOT_NOTICE_S = 120
_DENIED = "UnauthorizedOperation"
# With these, one instance has spoilt the call for the others.
_ABOUT_ONE_INSTANCE = re.compile(
    r"InvalidInstanceID\..*|InvalidID|Incorrect.*State|UnsupportedOperation"
    r"|OperationNotPermitted|TagLimitExceeded"
)


class AwsDriver(Driver):
    capabilities = Capabilities(
        launch_batch=100,
        start_batch=500,
        stop_batch=500,
        terminate_batch=500,
        tag_batch=500,
        can_stop=True,
        takes_user_data=True,
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        provider = context.settings.provider
        self._options = parse_options(AwsOptions, provider.options, "provider")
        self._ec2 = AwsClient("ec2", self._options, provider.endpoint)
        self._prices = Prices(self._ec2, self._options, provider.endpoint)
        self._blueprints: dict[str, tuple[Json, Blueprint]] = {}  # with the config of each
        self._may_read_notices = True

    @classmethod
    def file_rules(cls, provider: Mapping[str, Any]) -> FileRules:
        return FILE_RULES

    @classmethod
    def check(cls, settings: Settings) -> Findings:
        return check_aws(settings)

    async def list_instances(self) -> Sequence[Instance]:
        name = self.context.settings.cluster_name
        literal = re.sub(r"[*?\\]", r"\\\g<0>", name)  # filters know wildcards
        found, any_spot = [], False
        async for record in self._find({f"tag:{tag.CLUSTER_NAME}": [literal]}, [*LISTED_STATES]):
            found.append(to_instance(record))
            any_spot |= "SpotInstanceRequestId" in record
        notices = await self._notices() if any_spot else {}
        listed = (
            replace(i, notice_deadline=notices[i.id]) if i.id in notices else i for i in found
        )
        return [instance for instance in listed if instance.tags.get(tag.CLUSTER_NAME) == name]

    async def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        config, blueprint = self._blueprints.get(request.node_type.name, (None, None))
        if blueprint is None or config != request.node_type.node_config:
            blueprint = await self._draw_up(request.node_type)
        reply = await self._ec2.call("run_instances", **blueprint.run_input(request))
        return [to_instance(found) for found in reply["Instances"]]

    async def start(self, ids: Sequence[str]) -> Failures:
        return await self._for_each("start_instances", "InstanceIds", ids)

    async def stop(self, ids: Sequence[str]) -> Failures:
        return await self._for_each("stop_instances", "InstanceIds", ids)

    async def terminate(self, ids: Sequence[str]) -> Failures:
        return await self._for_each("terminate_instances", "InstanceIds", ids)

    async def tag(self, ids: Sequence[str], tags: tag.Tags) -> Failures:
        return await self._for_each("create_tags", "Resources", ids, Tags=to_ec2_tags(tags))

    async def describe(self, node_type: NodeTypeSettings) -> TypeFacts:
        if not node_type.max_workers:  # never launched, so nothing about it may hold us up
            return TypeFacts(instance_type=str(node_type.node_config.get("InstanceType", "")))
        blueprint = await self._draw_up(node_type)
        unpriced = node_type.price_per_hour is None
        return TypeFacts(
            resources=await self._resources(node_type, blueprint),
            instance_type=blueprint.effective["InstanceType"],
            price_per_hour=await self._prices.per_hour(blueprint) if unpriced else None,
            zones=blueprint.places,
            spot=blueprint.spot,
        )

    async def close(self) -> None:
        await self._ec2.close()
        await self._prices.close()

    async def _find(self, wanted: dict[str, list[str]], states: list[str]) -> AsyncIterator[Json]:
        conditions = filters(wanted | {"instance-state-name": states})
        reservations = self._ec2.each(
            "describe_instances", "Reservations", Filters=conditions, MaxResults=_PAGE
        )
        async for reservation in reservations:
            for record in reservation["Instances"]:
                yield record

    async def _notices(self) -> dict[str, float]:
        """An instance's spot request is the only place where the API shows its notice."""
        if not self._may_read_notices:
            return {}
        marked = filters({"status-code": ["marked-for-termination", "marked-for-stop"]})
        try:
            requests = await self._ec2.pages(
                "describe_spot_instance_requests", "SpotInstanceRequests", Filters=marked
            )
        except ProviderError as error:
            self._may_read_notices = error_code(error) != _DENIED
            log.warning("cannot read spot notices", error=str(error))
            return {}
        return {
            request["InstanceId"]: request["Status"]["UpdateTime"].timestamp() + _SPOT_NOTICE_S
            for request in requests
            if "InstanceId" in request and request["Status"]["Code"].startswith("marked-for-")
        }

    async def _draw_up(self, node_type: NodeTypeSettings) -> Blueprint:
        blueprint = await draw_up(self._ec2, node_type, await self._head(), self._options.zones)
        if "InstanceType" not in blueprint.effective:
            key = f"{node_config_key(node_type.name)}.InstanceType"
            raise Misconfigured(f"{key} is required, since the launch template names none")
        self._blueprints[node_type.name] = (node_type.node_config, blueprint)
        return blueprint

    async def _head(self) -> Json | None:
        """None unless we can be sure, since VPCs may use the same addresses."""
        if not (ip := self.context.head_ip()):
            return None
        found = [record async for record in self._find({"private-ip-address": [ip]}, ["running"])]
        name = self.context.settings.cluster_name
        candidates = [
            i for i in found if to_instance(i).tags.get(tag.CLUSTER_NAME) == name
        ] or found
        return candidates[0] if len(candidates) == 1 else None

    async def _resources(
        self, node_type: NodeTypeSettings, blueprint: Blueprint
    ) -> dict[str, float]:
        try:
            return await detect_resources(self._ec2, blueprint.effective)
        except Misconfigured as error:
            if error_code(error) == _DENIED and "CPU" in node_type.resources:
                return {}
            raise

    async def _for_each(
        self, operation: str, key: str, ids: Sequence[str], **parameters: object
    ) -> Failures:
        """EC2 refuses a whole call for one instance's sake, so the others are sent again."""
        failures: dict[str, ProviderError] = {}
        batches = [list(ids)]
        while batches:
            if not (batch := batches.pop()):
                continue
            try:
                await self._ec2.call(operation, **{key: batch}, **parameters)
            except ProviderError as error:
                if len(batch) == 1 or not _ABOUT_ONE_INSTANCE.fullmatch(error_code(error)):
                    failures |= dict.fromkeys(batch, error)
                elif named := set(batch).intersection(re.findall(r"i-\w+", str(error))):
                    failures |= dict.fromkeys(named, error)
                    batches.append([other for other in batch if other not in named])
                else:
                    batches += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
        return failures
