"""Workers on Oracle Cloud Infrastructure, where each call acts on one instance."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from autoscalerd.config.file_rules import FileRules
from autoscalerd.config.paths import local_path
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import Findings
from autoscalerd.model.tags import Tags
from autoscalerd.providers.driver import (
    Capabilities,
    Driver,
    DriverContext,
    Failures,
    Instance,
    LaunchRequest,
)
from autoscalerd.providers.errors import Gone, ProviderError
from autoscalerd.providers.oci import checks, tagging
from autoscalerd.providers.oci.api import Api, Json
from autoscalerd.providers.oci.bootstrap import bootstrap
from autoscalerd.providers.oci.catalog import Catalog
from autoscalerd.providers.oci.errors import Conflict, NotFound
from autoscalerd.providers.oci.file_rules import FILE_RULES, SKYPILOT_FILE_RULES
from autoscalerd.providers.oci.instances import Inventory, to_instance
from autoscalerd.providers.oci.launching import Launches
from autoscalerd.providers.oci.options import node_config, provider_options

_ENDING = ("TERMINATING", "TERMINATED")

Write = Callable[[str], Awaitable[object]]


class OciDriver(Driver):
    capabilities = Capabilities(
        concurrent_writes=4, list_interval_s=10.0, can_stop=True, takes_user_data=True
    )

    def __init__(self, context: DriverContext) -> None:
        super().__init__(context)
        settings = context.settings
        self._options = provider_options(settings)
        self._api = Api(self._options, settings.provider.endpoint)
        self._catalog = Catalog(self._api)
        self._inventory = Inventory(self._api, settings.cluster_name)
        self._launches = Launches(
            self._options, settings.auth, self._catalog, self._inventory, context.head_ip
        )

    @classmethod
    def file_rules(cls, provider: Mapping[str, Any]) -> FileRules:
        return FILE_RULES if provider["type"] == "oci" else SKYPILOT_FILE_RULES

    @classmethod
    def check(cls, settings: Settings) -> Findings:
        return checks.check(settings)

    async def list_instances(self) -> Sequence[Instance]:
        await self._catalog.load_shapes()
        return [self._instance(record, ip) for record, ip in await self._inventory.members()]

    async def describe(self, node_type: NodeTypeSettings) -> TypeFacts:
        config, zones = node_config(node_type), TypeFacts().zones
        size = await self._catalog.size(config)
        if node_type.max_workers:  # look these up now, so that a fault shows before any launch
            await self._launches.vnic(config)
            await self._catalog.image(config)
            zones = await self._launches.domains(config)
        return TypeFacts(
            resources=size.resources,
            instance_type=config.shape,
            zones=zones,
            spot=config.preemptible_instance_config is not None,
        )

    async def launch(self, request: LaunchRequest) -> Sequence[Instance]:
        config = node_config(request.node_type)
        details = await self._launches.details(config, request, await self._api.compartment())
        await self._catalog.subscribe(config)
        token = {"opc-retry-token": request.token}
        reply = await self._api.send("POST", "instances", body=details, headers=token)
        return [self._instance(reply.json(), "")]

    async def terminate(self, ids: Sequence[str]) -> Failures:
        query = {"preserveBootVolume": "false"}
        return await self._each(
            ids, lambda i: self._api.send("DELETE", "instances", i, query=query), _ENDING
        )

    async def start(self, ids: Sequence[str]) -> Failures:
        return await self._each(ids, self._action("START"), ("STARTING", "RUNNING"))

    async def stop(self, ids: Sequence[str]) -> Failures:
        # STOP would cut the power, and the disk is to be used again.
        return await self._each(ids, self._action("SOFTSTOP"), ("STOPPING", "STOPPED"))

    async def tag(self, ids: Sequence[str], tags: Tags) -> Failures:
        return await self._each(ids, lambda i: tagging.write(self._api, i, tags))

    async def bootstrap(self) -> Mapping[str, object]:
        # The head's principal is rarely allowed to make networks, so a user's profile comes first.
        options = self._options
        if local_path(options.oci_config_file).exists():
            options = options.model_copy(update={"use_instance_principal": False})
        api = Api(options, self.context.settings.provider.endpoint)
        try:
            return await bootstrap(api, options, self.context.settings)
        finally:
            await api.close()

    async def close(self) -> None:
        await self._api.close()

    def _instance(self, record: Json, ip: str) -> Instance:
        return to_instance(record, ip, self._catalog.is_free_while_stopped(record["shape"]))

    def _action(self, action: str) -> Write:
        return lambda i: self._api.send("POST", "instances", i, query={"action": action})

    async def _each(self, ids: Sequence[str], write: Write, done: Sequence[str] = ()) -> Failures:
        failures = {}
        for instance_id in ids:
            try:
                await self._write(instance_id, write, done)
            except ProviderError as error:
                failures[instance_id] = error
        return failures

    async def _write(self, instance_id: str, write: Write, done: Sequence[str]) -> None:
        """Only the instance's state tells whether a refusal means gone, forbidden or done."""
        try:
            await write(instance_id)
        except (Conflict, NotFound) as refusal:
            try:
                state = (await self._api.get("instances", instance_id))["lifecycleState"]
            except NotFound:
                state = "TERMINATED"
            if state in done:
                return
            if state in _ENDING:
                raise Gone(f"{instance_id} no longer exists") from refusal
            raise
