"""The config in force, with what the provider and the set-up have to say about its node types."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import structlog

from autoscalerd.config.policy import build_policy
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.model.policy import Policy, TypeFacts
from autoscalerd.model.problems import ConfigError
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.providers import ProviderError
from autoscalerd.runtime.clock import Clock
from autoscalerd.setup.protocol import Head, WorkerSetup

log = structlog.get_logger()

_RETRY_S = 10.0
_REFRESH_S = 3600.0  # spot prices move, and tokens and mounted files change

MakeSetup = Callable[[Settings, Head], Awaitable[WorkerSetup]]


@dataclass(frozen=True, slots=True)
class ActiveConfig:
    settings: Settings
    facts: Mapping[str, TypeFacts]
    undescribed: Mapping[str, Reason]  # types that cannot be launched until a look-up succeeds
    setup: WorkerSetup
    launch_hashes: Mapping[str, tuple[str, ...]]
    prices: Mapping[str, float | None]
    head: Head

    @property
    def limits(self) -> tuple[int, float | None]:
        """Those that all types share."""
        return self.settings.max_workers, self.settings.max_price_per_hour

    def policy(self, wall: float) -> Policy:
        return build_policy(self.settings, self.facts, wall)


class ConfigPreparer:
    """Prepares each config beside the loop, which goes on with the last good one meanwhile."""

    def __init__(
        self, settings: Settings, provider: ProviderClient, clock: Clock, make_setup: MakeSetup
    ):
        self.current: ActiveConfig | None = None
        self.problem: Reason | None = None
        self.wanted = settings
        self.head: Head | None = None
        self._provider = provider
        self._clock = clock
        self._make_setup = make_setup
        self._wake = asyncio.Event()
        self._reloaded = False
        self._next_look_at = 0.0
        self._facts_expire_at = 0.0

    def reload(self, settings: Settings) -> None:
        self.wanted, self._reloaded = settings, True
        self._wake.set()

    def set_head(self, head: Head) -> None:
        if head != self.head:
            self.head, self._reloaded = head, True
            self._wake.set()

    def listed(self) -> None:
        if self._provider.capabilities.supplies_node_types:
            self._wake.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S):
                    await self._wake.wait()
            woken = self._wake.is_set()
            self._wake.clear()
            if self.head and (woken or self._clock.now() >= self._next_look_at):
                await self._try_to_prepare(self.head)

    async def _try_to_prepare(self, head: Head) -> None:
        try:
            self.current = await self._prepare(head)
        except ConfigError as error:
            self.problem = Reason(Code.CONFIG_REJECTED, str(error))
        except ProviderError as error:
            rejected = isinstance(error.__cause__, ConfigError)
            code = Code.CONFIG_REJECTED if rejected else Code.CLOUD_UNREADABLE
            self.problem = Reason(code, str(error))
        except Exception as error:  # no edit may end the daemon
            log.exception("the config could not be prepared")
            detail = f"the config cannot be prepared: {type(error).__name__}"
            self.problem = Reason(Code.CONFIG_REJECTED, detail)
        else:
            self.problem = None
        complete = not self.problem and self.current and not self.current.undescribed
        self._next_look_at = self._facts_expire_at if complete else 0.0

    async def _prepare(self, head: Head) -> ActiveConfig:
        last = self.current
        reloaded, self._reloaded = self._reloaded, False
        wanted = await self._provider.read("settings", lambda d: d.adjust_settings(self.wanted))
        due = self._clock.now() >= self._next_look_at
        if last and wanted == last.settings and not reloaded and not due:
            return last
        facts, undescribed = await self._describe_all(wanted)
        policy = build_policy(wanted, facts, self._clock.wall())
        setup = await self._make_setup(wanted, head)
        types = wanted.available_node_types
        hashes = {name: setup.launch_hashes(types[name], facts[name]) for name in facts}
        prices = {t.name: t.price_per_hour for t in policy.node_types}
        return ActiveConfig(wanted, facts, undescribed, setup, hashes, prices, head)

    async def _describe_all(
        self, settings: Settings
    ) -> tuple[dict[str, TypeFacts], dict[str, Reason]]:
        expired = self._clock.now() >= self._facts_expire_at
        facts: dict[str, TypeFacts] = {}
        undescribed: dict[str, Reason] = {}
        for name, node_type in settings.available_node_types.items():
            known = self._known_facts(settings, node_type)
            try:
                facts[name] = known if known and not expired else await self._describe(node_type)
            except ProviderError as error:
                log.warning("cannot look up a node type", node_type=name, error=str(error))
                if known:
                    facts[name] = known
                else:
                    undescribed[name] = error.reason
        if expired:
            self._facts_expire_at = self._clock.now() + _REFRESH_S
        return facts, undescribed

    async def _describe(self, node_type: NodeTypeSettings) -> TypeFacts:
        return await self._provider.read("describe", lambda driver: driver.describe(node_type))

    def _known_facts(self, settings: Settings, node_type: NodeTypeSettings) -> TypeFacts | None:
        last = self.current
        if last is None or last.settings.provider != settings.provider:
            return None
        unchanged = last.settings.available_node_types.get(node_type.name) == node_type
        return last.facts.get(node_type.name) if unchanged else None
