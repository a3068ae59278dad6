"""Tries credentials, permissions and quotas, with reads and dry runs."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model import tags as tag
from autoscalerd.model.offering import Market
from autoscalerd.providers.aws import hardware
from autoscalerd.providers.aws.client import AwsClient
from autoscalerd.providers.aws.errors import error_code
from autoscalerd.providers.aws.instances import to_ec2_tags
from autoscalerd.providers.aws.interruption_queue import InterruptionQueue
from autoscalerd.providers.aws.launch_spec import Blueprint
from autoscalerd.providers.aws.prices import Prices
from autoscalerd.providers.aws.quotas import quota_code
from autoscalerd.providers.diagnosing import (
    attempt,
    failed,
    judge_quota,
    smallest_choices,
    trial_request,
    worker_types,
)
from autoscalerd.providers.driver import Diagnosis, Driver, Instance, InstanceState, LaunchRequest
from autoscalerd.providers.errors import ProviderError

_SPOT_ROLE = "AWSServiceRoleForEC2Spot"


class AwsDoctor:
    def __init__(
        self,
        driver: Driver,
        clients: Mapping[str, AwsClient],
        draw_up: Callable[[NodeTypeSettings], Awaitable[Blueprint]],
        prices: Prices,
        queue: InterruptionQueue,
    ) -> None:
        self._driver = driver
        self._clients = clients
        self._draw_up = draw_up
        self._prices = prices
        self._queue = queue
        self._vcpus: Counter[str] = Counter()  # that max_workers can take, by quota code
        self._markets: set[Market] = set()

    async def diagnose(self, settings: Settings) -> list[Diagnosis]:
        subject = "credentials and ec2:DescribeInstances"
        try:
            instances = await self._driver.list_instances()
        except ProviderError as error:
            fix = "set provider.aws_credentials or give the machine a role, and allow that action"
            return [failed(subject, error, fix)]
        results = [Diagnosis(subject, True)]
        for node_type in worker_types(settings):
            results += [result async for result in self._launches(settings, node_type)]
        results += await self._changes(settings, instances)
        results += [result async for result in self._optional_reads(settings)]
        return results + [await self._quota(code, n) for code, n in self._vcpus.items()]

    async def _launches(
        self, settings: Settings, node_type: NodeTypeSettings
    ) -> AsyncIterator[Diagnosis]:
        try:
            blueprint = await self._draw_up(node_type)
            facts = await self._driver.describe(node_type)
            if node_type.requirements:
                entries = smallest_choices(node_type, await self._driver.list_catalog(node_type))
            else:
                size = await hardware.look_up(self._clients["ec2"], blueprint.effective)
                entries = [replace(size, market=blueprint.market)]
        except ProviderError as error:
            fix = "mend its node_config or requirements, or allow the action that is named"
            yield failed(f"look-ups for {node_type.name}", error, fix)
            return
        for entry in entries:
            self._markets.add(entry.market)
            if code := quota_code(entry):
                self._vcpus[code] += int(entry.cpus) * node_type.max_workers
            request = trial_request(settings, node_type, facts, entry)
            yield await attempt(
                f"ec2:RunInstances for {node_type.name}, {entry.market}",
                self._dry_launch(blueprint.for_entry(entry), request),
                "allow ec2:RunInstances, ec2:CreateTags and, for a worker's role, iam:PassRole; "
                "or mend what the error names in node_config",
            )

    async def _changes(self, settings: Settings, instances: Sequence[Instance]) -> list[Diagnosis]:
        """A policy may depend on an instance's tags, so these need a real worker."""
        actions = {"TerminateInstances": "terminate_instances", "CreateTags": "create_tags"}
        if settings.provider.cache_stopped_nodes:
            actions |= {"StopInstances": "stop_instances", "StartInstances": "start_instances"}
        workers = [
            instance
            for instance in instances
            if instance.tags.get(tag.NODE_KIND) == tag.KIND_WORKER
            and instance.state is not InstanceState.TERMINATING
        ]
        if not workers:
            return [Diagnosis(f"ec2:{a}", None, "there is no worker to try it on") for a in actions]
        ids = [max(workers, key=lambda worker: worker.reusable).id]
        tags = to_ec2_tags({tag.CLUSTER_NAME: settings.cluster_name})
        inputs: dict[str, dict[str, object]] = {"CreateTags": {"Resources": ids, "Tags": tags}}
        return [
            await _allowed(
                f"ec2:{action}", self._dry_run(call, **inputs.get(action, {"InstanceIds": ids}))
            )
            for action, call in actions.items()
        ]

    async def _optional_reads(self, settings: Settings) -> AsyncIterator[Diagnosis]:
        yield await _allowed(
            "ec2:DescribeInstanceStatus", self._dry_run("describe_instance_status")
        )
        if any(node_type.requirements for node_type in worker_types(settings)):
            reservations = self._dry_run("describe_capacity_reservations")
            yield await _allowed("ec2:DescribeCapacityReservations", reservations)
        if any(node_type.price_per_hour is None for node_type in worker_types(settings)):
            for market in sorted(self._markets):
                spot = market is Market.SPOT
                action = "ec2:DescribeSpotPriceHistory" if spot else "pricing:GetProducts"
                yield await _allowed(action, self._prices.read(market, "default", "m5.large"))
        if Market.SPOT in self._markets:
            requests = self._dry_run("describe_spot_instance_requests")
            yield await _allowed("ec2:DescribeSpotInstanceRequests", requests)
            yield await self._spot_role()
        if self._queue.name:
            fix = "check provider.interruption_queue, and allow sqs:GetQueueUrl on that queue"
            yield await attempt("the interruption queue", self._find_queue(), fix)

    async def _find_queue(self) -> None:
        """Receiving has no dry run, and would hide messages from the daemon."""
        *_, account, name = (await self._queue.url()).split("/")
        await self._clients["sqs"].call(
            "get_queue_url", QueueName=name, QueueOwnerAWSAccountId=account
        )

    async def _spot_role(self) -> Diagnosis:
        try:
            await self._clients["iam"].call("get_role", RoleName=_SPOT_ROLE)
        except ProviderError as error:
            if error_code(error) != "NoSuchEntity":
                return Diagnosis(_SPOT_ROLE, None, str(error))
            fix = "run: aws iam create-service-linked-role --aws-service-name spot.amazonaws.com"
            return Diagnosis(_SPOT_ROLE, False, "spot launches need this role", fix)
        return Diagnosis(_SPOT_ROLE, True)

    async def _quota(self, code: str, needed: int) -> Diagnosis:
        try:
            reply = await self._clients["service-quotas"].call(
                "get_service_quota", ServiceCode="ec2", QuotaCode=code
            )
        except ProviderError as error:
            return Diagnosis(f"vCPU quota {code}", None, str(error))
        quota, fix = reply["Quota"], f"raise {code} in Service Quotas, or lower max_workers"
        return judge_quota(f"vCPU quota: {quota['QuotaName']}", quota["Value"], needed, fix)

    async def _dry_launch(self, blueprint: Blueprint, request: LaunchRequest) -> None:
        await self._dry_run("run_instances", **blueprint.run_input(request))

    async def _dry_run(self, operation: str, **parameters: object) -> None:
        try:
            await self._clients["ec2"].call(operation, **parameters | {"DryRun": True})
        except ProviderError as error:
            if error_code(error) != "DryRunOperation":  # which is how EC2 says yes
                raise


async def _allowed(action: str, call: Awaitable[object]) -> Diagnosis:
    return await attempt(action, call, f"allow {action} to the daemon's role")
