"""Turns wanted nodes into launch calls, each of which can be repeated."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from random import Random

from autoscalerd.fleet.backoff import jittered_delay
from autoscalerd.fleet.lifecycle import Worker
from autoscalerd.fleet.listing import Listing
from autoscalerd.fleet.provider_client import ProviderClient
from autoscalerd.fleet.ray_index import RayIndex
from autoscalerd.fleet.store import WorkerStore
from autoscalerd.model import tags as tag
from autoscalerd.model.cluster import ClusterState
from autoscalerd.model.reasons import Code, Reason
from autoscalerd.model.status import EventKind, Stage
from autoscalerd.providers import (
    Instance,
    InstanceState,
    LaunchRequest,
    NoCapacity,
    OverQuota,
    ProviderError,
    Throttled,
)
from autoscalerd.runtime.clock import Clock
from autoscalerd.runtime.journal import Intent, Journal, JournalError

_MOST_REPEATS = 5


@dataclass(frozen=True, slots=True)
class RequestedNode:
    """One host that has no instance yet."""

    id: str
    node_type: str
    reason: Reason
    since: float  # Unix seconds
    detail: str = ""


@dataclass(slots=True)
class _Call:
    """One launch call, from its journal entry until lists are sure to show what it made."""

    intent: Intent
    hosts: list[RequestedNode]
    request: LaunchRequest | None  # None once it is not to be repeated
    touched_at: float  # the last moment at which it may have created something
    in_doubt: bool = False  # an earlier attempt's outcome is unknown
    may_requeue: bool = True
    busy: bool = False
    failures: int = 0
    retry_at: float = 0.0
    detail: str = ""


def new_token(rng: Random) -> str:
    return f"{rng.getrandbits(128):032x}"


class Launcher:
    def __init__(
        self,
        store: WorkerStore,
        provider: ProviderClient,
        journal: Journal,
        clock: Clock,
        rng: Random,
    ) -> None:
        self.ray = RayIndex(ClusterState())
        self._store = store
        self._provider = provider
        self._journal = journal
        self._clock = clock
        self._rng = rng
        self._queues: dict[
            str, deque[RequestedNode]
        ] = {}  # by type; the cloud has not heard of these
        self._orders: dict[str, _Call] = {}
        self._serial = 0

    @property
    def is_quiet(self) -> bool:
        return not self._orders and not any(self._queues.values())

    def requested(self) -> Iterator[RequestedNode]:
        for queue in self._queues.values():
            yield from queue
        if unanswered := [order for order in self._orders.values() if order.hosts]:
            # A list may show a call's instances before the call returns.
            workers = self._store.workers.values()
            seen = Counter(worker.instance.tags.get(tag.LAUNCH_TOKEN) for worker in workers)
            for order in unanswered:
                hosts = order.hosts[seen[order.intent.token] :]
                yield from (replace(h, detail=order.detail) if order.detail else h for h in hosts)

    def enqueue(self, node_type: str, count: int, reason: Reason) -> None:
        queue = self._queues.setdefault(node_type, deque())
        queue.extend(self._new_hosts(node_type, count, reason, self._clock.wall()))
        self._store.revision += 1

    def cancel(self, ids: set[str]) -> Counter[str]:
        """Withdraw what is still queued, counted by type. Calls in doubt are not repeated."""
        withdrawn: Counter[str] = Counter()
        for name, queue in self._queues.items():
            self._queues[name] = deque(host for host in queue if host.id not in ids)
            withdrawn[name] = len(queue) - len(self._queues[name])
        for order in self._orders.values():
            if any(host.id in ids for host in order.hosts):
                order.request = None
        self._store.revision += withdrawn.total()
        return +withdrawn

    def drop_queued(self) -> None:
        """Calls in flight are not queued again either, if the cloud turns them away."""
        self._queues.clear()
        for order in self._orders.values():
            order.may_requeue = False

    def abandon(self) -> None:
        self._queues.clear()
        for order in self._orders.values():
            order.request = None

    def restore(self, intent: Intent) -> None:
        """Take up a launch that an earlier run began."""
        order = _Call(intent, [], None, self._clock.now(), in_doubt=True)
        if intent.instance_ids:
            pending = InstanceState.PENDING
            unlisted = [i for i in intent.instance_ids if i not in self._store.workers]
            self._add_workers(
                intent, [Instance(id=i, state=pending, tags=intent.tags) for i in unlisted]
            )
            for instance_id in unlisted:
                self._store.workers[instance_id].adopted = True
        else:
            order.hosts = self._new_hosts(
                intent.node_type, intent.count, intent.reason, intent.created_at
            )
            order.request = self._request_if_unchanged(intent)
        self._orders.setdefault(intent.token, order)

    def settle(self, listing: Listing) -> None:
        done = [
            token
            for token, order in self._orders.items()
            if not order.request and not order.busy and order.touched_at <= listing.covers
        ]
        if done:
            with suppress(JournalError):  # a restart would only wait for them again
                self._journal.settle_intents(done)
            for token in done:
                del self._orders[token]
            self._store.revision += 1

    def pump(self) -> None:
        """Start as many calls as the API has room for."""
        now = self._clock.now()
        for order in self._orders.values():
            due = order.request and not order.busy and order.retry_at <= now
            if due and order.request and self._provider.free_slots("launch"):
                order.request = self._request_if_unchanged(order.intent) and order.request
                self._send(order)
        orders = self._next_calls(self._provider.free_slots("launch"))
        if not orders:
            return
        try:
            self._journal.write_intents([order.intent for order in orders])
        except JournalError:
            self._queues.clear()  # a launch that is not on record could be repeated after a crash
            self._store.revision += 1
            return
        for order in orders:
            self._orders[order.intent.token] = order
            self._send(order)

    def _new_hosts(
        self, node_type: str, count: int, reason: Reason, since: float
    ) -> list[RequestedNode]:
        first, self._serial = self._serial, self._serial + count
        return [
            RequestedNode(f"requested-{n}", node_type, reason, since)
            for n in range(first, self._serial)
        ]

    def _next_calls(self, slots: int) -> list[_Call]:
        """Types take turns, so that a long queue of one holds up no other."""
        orders: list[_Call] = []
        calling = {order.intent.node_type for order in self._orders.values() if order.busy}
        turns = deque(name for name, queue in self._queues.items() if queue)
        while turns and len(orders) < slots:
            name = turns.popleft()
            facts = self._store.config.facts.get(name)
            zone = self._store.backoffs.open_zone(name, facts.zones) if facts else None
            if facts is None or zone is None:
                self._queues[name].clear()  # the next plan finds another type
                self._store.revision += 1
            elif name not in calling or not self._store.backoffs.is_suspect(name, zone):
                size = max(1, self._provider.capabilities.launch_batch // facts.hosts) * facts.hosts
                orders.append(self._next_call(name, zone, size))
                calling.add(name)
                self._queues[name] = self._queues.pop(name)
                if self._queues[name]:
                    turns.append(name)
        return orders

    def _next_call(self, name: str, zone: str, size: int) -> _Call:
        queue, config, token = self._queues[name], self._store.config, new_token(self._rng)
        hosts = [queue.popleft() for _ in range(min(size, len(queue)))]
        cluster = (config.settings.cluster_name, self._store.cluster_id)
        intent = Intent(
            token=token,
            node_type=name,
            count=len(hosts),
            reason=hosts[0].reason,
            created_at=self._clock.wall(),
            zone=zone,
            tags=tag.birth_tags(*cluster, name, config.launch_hashes[name][0], token),
        )
        return _Call(intent, hosts, self._request(intent), self._clock.now())

    def _request(self, intent: Intent) -> LaunchRequest:
        config = self._store.config
        node_type = config.settings.available_node_types[intent.node_type]
        return LaunchRequest(
            token=intent.token,
            node_type=node_type,
            count=intent.count,
            tags=intent.tags,
            zone=intent.zone,
            user_data=config.setup.user_data(node_type, config.facts[intent.node_type]),
        )

    def _request_if_unchanged(self, intent: Intent) -> LaunchRequest | None:
        """A token may be repeated only with the same parameters, and only for the same head."""
        owner = tag.Owner.read(intent.tags)
        hashes = self._store.config.launch_hashes.get(intent.node_type, ())
        repeatable = (
            self._provider.capabilities.repeatable_launch
            and intent.tags[tag.LAUNCH_HASH] in hashes
            and owner == tag.Owner(self._store.cluster_id)
        )
        return self._request(intent) if repeatable else None

    def _send(self, order: _Call) -> None:
        if order.request:
            order.busy = True
            self._provider.begin("launch", self._call(order, order.request), then=self.pump)

    async def _call(self, order: _Call, request: LaunchRequest) -> None:
        try:
            instances = await self._provider.write("launch", lambda driver: driver.launch(request))
        except ProviderError as error:
            self._failed(order, error)
        else:
            self._answered(order, instances)
        finally:
            order.busy = False
            self._store.revision += 1

    def _answered(self, order: _Call, instances: Sequence[Instance]) -> None:
        intent = order.intent = replace(order.intent, instance_ids=tuple(i.id for i in instances))
        reasons = Counter(host.reason for host in order.hosts[: len(instances)])
        self._add_workers(intent, instances, order.hosts)
        order.hosts, order.request, order.touched_at = [], None, self._clock.now()
        with suppress(JournalError):  # the token is on record, and that is enough
            self._journal.write_intents([intent])
        for reason, count in reasons.items():
            self._store.record(EventKind.LAUNCH, reason, intent.node_type, count=count)
        if missing := max(0, intent.count - len(instances)):
            detail = f"the cloud had only {len(instances)} of {intent.count}"
            self._back_off(intent, Reason(Code.NO_CAPACITY, detail), intent.zone, missing)
        else:
            self._store.backoffs.launch_succeeded(intent.node_type, intent.zone)

    def _add_workers(
        self, intent: Intent, instances: Sequence[Instance], hosts: Sequence[RequestedNode] = ()
    ) -> None:
        now = self._clock.now()
        for index, instance in enumerate(instances):
            bought = hosts[index].reason if index < len(hosts) else intent.reason
            known = self._store.workers.get(instance.id)
            # Some providers give an id to another launch once its machine has been released.
            if known and (
                known.stage is not Stage.TERMINATING
                or known.instance.tags.get(tag.LAUNCH_TOKEN) == intent.token
            ):
                known.bought = bought
                continue
            worker = Worker(
                instance=replace(instance, tags={**intent.tags, **instance.tags}),
                node_type=intent.node_type,
                owner=tag.Owner.read(intent.tags),
                stage=Stage.BOOTING,
                since=now,
                started_at=now,
                written_at=now,
                bought=bought,
                billed_since=self._clock.wall(),
                past_raylets=self.ray.dead_raylets(instance.id),
            )
            self._store.add(worker)

    def _failed(self, order: _Call, error: ProviderError) -> None:
        intent, order.detail = order.intent, str(error)
        if error.code is Code.OUTCOME_UNKNOWN:
            self._doubt(order, error)
            return
        if not isinstance(error, Throttled):
            zone = intent.zone if isinstance(error, NoCapacity | OverQuota) else None
            self._back_off(intent, error.reason, zone, intent.count)
            order.request = None
        # A refusal says nothing of an earlier attempt, so such an order waits for the lists.
        if not order.in_doubt:
            if order.request and order.may_requeue:
                self._queues.setdefault(intent.node_type, deque()).extendleft(order.hosts[::-1])
            del self._orders[intent.token]
            with suppress(JournalError):
                self._journal.settle_intents([intent.token])

    def _doubt(self, order: _Call, error: ProviderError) -> None:
        now = self._clock.now()
        order.in_doubt, order.touched_at = True, now
        order.failures += 1
        order.retry_at = now + jittered_delay(self._rng, order.failures, 1.0, 30.0)
        if order.failures >= _MOST_REPEATS or not self._provider.capabilities.repeatable_launch:
            order.request = None
            self._back_off(order.intent, error.reason, order.intent.zone, order.intent.count)

    def _back_off(self, intent: Intent, cause: Reason, zone: str | None, count: int) -> None:
        if zone:
            cause = Reason(cause.code, f"{cause.detail} (in {zone})")
        self._store.backoffs.launch_failed(intent.node_type, zone, cause)
        self._store.record_failure(cause, intent.node_type, intent.created_at, count=count)
