"""Prepares each config beside the loop, which goes on with the last good one meanwhile."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from autoscalerd.config.policy import build_policy
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.fleet.active_config import ActiveConfig
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import ConfigError
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind
from autoscalerd.providers import Driver, OutcomeUnknown, ProviderError
from autoscalerd.runtime import Runtime
from autoscalerd.setup.hashes import config_hash
from autoscalerd.setup.protocol import Head, WorkerSetup

log = structlog.get_logger()

_RETRY_S = 10.0
_REFRESH_S = 3600.0  # spot prices move, and tokens and mounted files change
_SLOW_S = 30.0
_CONCURRENT_LOOKUPS = 16

MakeDriver = Callable[[Settings], Driver]
MakeSetup = Callable[[Settings, Head], Awaitable[WorkerSetup]]


class ConfigPreparer:
    def __init__(
        self, settings: Settings, make_driver: MakeDriver, make_setup: MakeSetup, runtime: Runtime
    ) -> None:
        self.active: ActiveConfig | None = None
        self.head: Head | None = None
        self._make_driver = make_driver
        self._make_setup = make_setup
        self._runtime = runtime
        self._clock = runtime.clock
        self._first = self._latest = (settings, make_driver(settings))
        self._rejection: Reason | None = None
        self._wake = asyncio.Event()
        self._is_stale = False
        self._preparing_since: float | None = None
        self._next_look_at = 0.0
        self._facts_expire_at = 0.0

    @property
    def settings(self) -> Settings:
        """Those in force. Until a config has been prepared, those that we started with."""
        return self.active.settings if self.active else self._first[0]

    @property
    def driver(self) -> Driver:
        return self.active.driver if self.active else self._first[1]

    def problems(self) -> list[Reason]:
        problems = [self._rejection] if self._rejection else []
        since = self._preparing_since
        if self.active and self.active.undescribed:
            name, cause = next(iter(self.active.undescribed.items()))
            count = len(self.active.undescribed)
            detail = f"{count} node types cannot be looked up, such as {name}: {cause.detail}"
            problems.append(Reason(Code.LOOKUP_FAILING, detail))
        elif since is not None and self._clock.now() - since > _SLOW_S:
            detail = f"the provider has not described the node types in {_SLOW_S:g} s"
            problems.append(Reason(Code.LOOKUP_FAILING, detail))
        return problems

    def reload(self, settings: Settings) -> None:
        before, driver = self._latest
        if (settings.provider, settings.auth) != (before.provider, before.auth):
            self._close_if_unused(driver, self.driver)
            driver = self._make_driver(settings)
        self._latest = settings.model_copy(), driver  # a copy, so that each reload is a new one
        self.refresh()

    def refresh(self) -> None:
        self._is_stale = True
        self._wake.set()

    def set_head(self, head: Head) -> None:
        if head != self.head:
            self.head = head
            self.refresh()

    def listed(self) -> None:
        if self.driver.capabilities.supplies_node_types:
            self._wake.set()

    async def run(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_S):
                    await self._wake.wait()
            woken = self._wake.is_set()
            self._wake.clear()
            if self.head and (woken or self._clock.now() >= self._next_look_at):
                self._preparing_since = self._clock.now()
                await self._update(self.head)
                self._preparing_since = None

    async def aclose(self) -> None:
        for driver in dict.fromkeys((self.driver, self._latest[1])):
            await driver.close()

    async def _update(self, head: Head) -> None:
        was_stale, self._is_stale = self._is_stale, False
        is_due = was_stale or self._clock.now() >= self._next_look_at
        written, driver = self._latest
        self._rejection = await self._activate(written, driver, head, is_due)
        # While an edit is rejected, the config in force still follows the head and the prices.
        if self._rejection and (last := self.active) and last.written is not written:
            is_due = was_stale or self._clock.now() >= self._facts_expire_at
            await self._activate(last.written, last.driver, head, is_due)
        is_complete = not self._rejection and self.active and not self.active.undescribed
        self._next_look_at = self._facts_expire_at if is_complete else 0.0

    async def _activate(
        self, written: Settings, driver: Driver, head: Head, is_due: bool
    ) -> Reason | None:
        """Returns why the config could not be put in force."""
        try:
            config = await self._prepare(written, driver, head, is_due)
        except ConfigError as error:
            return Reason(Code.CONFIG_REJECTED, str(error))
        except ProviderError as error:
            rejected = isinstance(error.__cause__, ConfigError)
            return Reason(Code.CONFIG_REJECTED if rejected else Code.CLOUD_UNREADABLE, str(error))
        except Exception as error:  # no edit may end the daemon
            log.exception("the config could not be prepared")
            detail = f"the config cannot be prepared: {type(error).__name__}"
            return Reason(Code.CONFIG_REJECTED, detail)
        if driver not in (self.driver, self._latest[1]):  # a later edit has closed it
            return None
        if written is not (self.active.written if self.active else self._first[0]):
            loaded = Reason(Code.CONFIG_LOADED, "the config was reloaded")
            self._runtime.history.record(EventKind.NOTICE, loaded)
        self._close_if_unused(self.driver, driver)
        self.active = config
        return None

    async def _prepare(
        self, written: Settings, driver: Driver, head: Head, is_due: bool
    ) -> ActiveConfig:
        provider, last = ProviderClient(lambda: driver, self._runtime), self.active
        settings = await provider.read("settings", lambda d: d.adjust_settings(written))
        if last and last.written is written and settings == last.settings and not is_due:
            return last
        expired = self._clock.now() >= self._facts_expire_at
        facts, undescribed = await self._describe_all(provider, settings, expired)
        policy = build_policy(settings, facts, self._clock.wall())
        setup = await self._make_setup(settings, head)
        if expired:
            self._facts_expire_at = self._clock.now() + _REFRESH_S
        types = settings.available_node_types
        return ActiveConfig(
            written=written,
            settings=settings,
            driver=driver,
            head=head,
            facts=facts,
            undescribed=undescribed,
            policy=policy,
            setup=setup,
            launch_hashes={name: setup.launch_hashes(types[name], facts[name]) for name in facts},
            config_hashes={name: config_hash(settings, types[name]) for name in facts},
        )

    async def _describe_all(
        self, provider: ProviderClient, settings: Settings, expired: bool
    ) -> tuple[dict[str, TypeFacts], dict[str, Reason]]:
        """Look-ups share one deadline, so that many types wait no longer than one."""
        slots = asyncio.Semaphore(_CONCURRENT_LOOKUPS)
        deadline = self._clock.now() + provider.capabilities.call_timeout_s

        async def describe(node_type: NodeTypeSettings) -> TypeFacts | Reason:
            known = self._known_facts(settings, node_type)
            if known and not expired:
                return known
            try:
                async with slots:
                    if (left_s := deadline - self._clock.now()) <= 0:
                        raise OutcomeUnknown("other look-ups took all the time")
                    return await provider.read("describe", lambda d: d.describe(node_type), left_s)
            except ProviderError as error:
                log.warning(
                    "cannot look up a node type", node_type=node_type.name, error=str(error)
                )
                return known or error.reason

        types = settings.available_node_types
        found = dict(zip(types, await asyncio.gather(*map(describe, types.values())), strict=True))
        return (
            {name: facts for name, facts in found.items() if isinstance(facts, TypeFacts)},
            {name: cause for name, cause in found.items() if isinstance(cause, Reason)},
        )

    def _known_facts(self, settings: Settings, node_type: NodeTypeSettings) -> TypeFacts | None:
        last = self.active
        if last is None or last.settings.provider != settings.provider:
            return None
        unchanged = last.settings.available_node_types.get(node_type.name) == node_type
        return last.facts.get(node_type.name) if unchanged else None

    def _close_if_unused(self, driver: Driver, in_use: Driver) -> None:
        if driver is not in_use:
            self._runtime.tasks.spawn("close the last driver", _close_after_its_calls(driver))


async def _close_after_its_calls(driver: Driver) -> None:
    try:
        await asyncio.sleep(driver.capabilities.call_timeout_s)
    finally:
        await driver.close()
