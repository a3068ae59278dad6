"""Asks the provider about each node type in the background, and keeps the last good answer."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Protocol, TypeVar

import structlog

from autoscalerd.catalog.answers import Answer, load_answers, machine_key, store_answers
from autoscalerd.catalog.stored import StateFiles
from autoscalerd.config.policy import Catalogs, needs_catalog
from autoscalerd.config.settings import NodeTypeSettings, Settings
from autoscalerd.model.offering import CatalogEntry
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.providers import Capabilities, Driver, ProviderError
from autoscalerd.runtime.clock import Clock

log = structlog.get_logger()
T = TypeVar("T")

REFRESH_S = 3600.0  # spot prices move
_RETRY_S = 10.0
_RETRY_WITH_ANSWER_S = 60.0
_WAIT_WITH_ANSWER_S = 10.0
_CATALOG_TIMEOUT_S = 300.0  # a price list can have hundreds of pages
_CONCURRENT_LOOKUPS = 16
_NO_ANSWER_YET = Reason(Code.LOOKUP_FAILING, "the provider has not answered yet")


class Provider(Protocol):
    @property
    def capabilities(self) -> Capabilities: ...

    async def read(
        self, operation: str, call: Callable[[Driver], Awaitable[T]], timeout_s: float | None = None
    ) -> T:
        """Raises only ProviderError."""


@dataclass(frozen=True, slots=True)
class Described:
    facts: Mapping[str, TypeFacts]
    catalogs: Catalogs
    undescribed: Mapping[str, Reason]  # types that cannot be launched until a look-up succeeds


@dataclass(slots=True)
class _Lookup:
    subject: object  # all that the driver may have read
    task: asyncio.Task[None] | None = None
    due_at: float = 0.0
    failure: Reason | None = None


class Lookups:
    def __init__(
        self,
        files: StateFiles,
        clock: Clock,
        given: Sequence[CatalogEntry] | None = None,
        on_answer: Callable[[], None] = lambda: None,
    ) -> None:
        """`given` is a catalog to use in place of the provider's."""
        self._files = files
        self._clock = clock
        self._given = given
        self._on_answer = on_answer
        self._answers = load_answers(files)  # by `machine_key`
        self._stored = dict(self._answers)
        self._lookups: dict[tuple[str, str], _Lookup] = {}  # by node type and `machine_key`
        self._slots = asyncio.Semaphore(_CONCURRENT_LOOKUPS)

    async def describe(
        self, provider: Provider, settings: Settings, *, to_the_end: bool = False
    ) -> Described:
        """Starts the look-ups that are due, and waits a while for those of new or edited types."""
        keys = self._keys(settings)
        waits: list[tuple[float, asyncio.Task[None]]] = []
        for name, node_type in settings.available_node_types.items():
            subject = settings.provider, node_type
            lookup = self._lookups.get((name, keys[name]))
            is_new = lookup is None or lookup.subject != subject
            if lookup is None or is_new:
                if lookup and lookup.task:
                    lookup.task.cancel()
                lookup = self._lookups[name, keys[name]] = _Lookup(subject)
            if self._clock.now() >= lookup.due_at:
                lookup.due_at = inf
                work = self._look_up(provider, node_type, keys[name], lookup)
                lookup.task = asyncio.create_task(work, name=f"look up {name}")
                has_answer = keys[name] in self._answers
                wait_s = _WAIT_WITH_ANSWER_S if has_answer else provider.capabilities.call_timeout_s
                waits += [(wait_s, lookup.task)] if is_new else []
        started = self._clock.now()
        for wait_s, task in waits:
            left_s = max(0.0, started + wait_s - self._clock.now())
            await asyncio.wait([task], timeout=None if to_the_end else left_s)
        return self._described(settings, keys)

    def keep_only(self, settings: Settings) -> None:
        """For the config in force: forgets the other configs' types, and stores the answers."""
        keys = self._keys(settings)
        for unused in self._lookups.keys() - keys.items():
            if task := self._lookups.pop(unused).task:
                task.cancel()
        self._answers = {key: self._answers[key] for key in keys.values() if key in self._answers}
        if self._answers != self._stored:
            self._stored = dict(self._answers)
            store_answers(self._files, self._answers)

    @property
    def next_due_at(self) -> float:
        return min((lookup.due_at for lookup in self._lookups.values()), default=inf)

    def problems(self) -> list[Reason]:
        """For types that are launched from an earlier answer."""
        for (name, key), lookup in self._lookups.items():
            if lookup.failure and (answer := self._answers.get(key)):
                minutes = (self._clock.wall() - answer.at) / 60
                detail = f"{name} cannot be looked up, so its prices are {minutes:.0f} minutes old"
                return [Reason(Code.LOOKUP_FAILING, f"{detail}: {lookup.failure.detail}")]
        return []

    async def aclose(self) -> None:
        tasks = [lookup.task for lookup in self._lookups.values() if lookup.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _keys(self, settings: Settings) -> dict[str, str]:
        types = settings.available_node_types
        return {n: machine_key(settings, t, self._lists_catalog(t)) for n, t in types.items()}

    def _lists_catalog(self, node_type: NodeTypeSettings) -> bool:
        return self._given is None and needs_catalog(node_type)

    def _described(self, settings: Settings, keys: Mapping[str, str]) -> Described:
        facts, catalogs, undescribed = {}, {}, {}
        for name, node_type in settings.available_node_types.items():
            if answer := self._answers.get(keys[name]):
                facts[name] = answer.facts
                if needs_catalog(node_type):
                    catalogs[name] = answer.catalog if self._given is None else self._given
            else:
                undescribed[name] = self._lookups[name, keys[name]].failure or _NO_ANSWER_YET
        return Described(facts, catalogs, undescribed)

    async def _look_up(
        self, provider: Provider, node_type: NodeTypeSettings, key: str, lookup: _Lookup
    ) -> None:
        try:
            async with self._slots:
                answer = await self._ask(provider, node_type)
        except ProviderError as error:
            if error.reason != lookup.failure:
                log.warning(
                    "cannot look up a node type", node_type=node_type.name, error=str(error)
                )
            lookup.failure = error.reason
            wait_s = _RETRY_WITH_ANSWER_S if key in self._answers else _RETRY_S
        else:
            self._answers[key] = answer.over(self._answers.get(key))
            lookup.failure, wait_s = None, REFRESH_S
        lookup.due_at = self._clock.now() + wait_s
        self._on_answer()

    async def _ask(self, provider: Provider, node_type: NodeTypeSettings) -> Answer:
        facts = await provider.read("describe", lambda driver: driver.describe(node_type))
        answer = Answer(self._clock.wall(), facts)
        if not self._lists_catalog(node_type):
            return answer
        catalog = await provider.read(
            "catalog", lambda driver: driver.list_catalog(node_type), _CATALOG_TIMEOUT_S
        )
        return replace(answer, catalog=tuple(catalog))
