"""What every driver must do. Subclass `DriverContract` and supply a `rig` fixture."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import pytest

from autoscalerd.config.requirements import Requirements
from autoscalerd.model import tags as tag
from autoscalerd.model.reasons import Code
from autoscalerd.providers import Driver, Gone, InstanceState, LaunchRequest, Market, ProviderError

CLUSTER_ID = "ab" * 28


async def nothing():
    pass


@dataclass
class Rig:
    driver: Driver
    node_type: str  # a single-host worker type with room for `many` workers
    restarted: Callable[[], Driver]  # a new driver on the same cloud; the rig closes it
    settle: Callable[[], Awaitable[None]] = nothing  # lets boots, stops and deletions finish
    outage: Callable[[], AbstractContextManager] | None = None  # within it, lists fail
    add_stranger: Callable[[], Awaitable[str]] | None = None  # another cluster's instance
    many: int = 3  # more than one page, where lists are paged
    unknown_id: str = "i-0123456789abcdef0"
    # Takes the instance type out of a `node_config`, as a type with `requirements` may.
    without_instance_type: Callable[[dict], dict] = dict
    fail_late: Callable[[], None] | None = None  # the next launch is accepted, then finds no room
    interrupt: Callable[[str], None] | None = None  # the cloud gives notice to a spot instance
    deny: Callable[[], AbstractContextManager] | None = None  # within it, a permission is missing

    def with_requirements(self, **requirements):
        written = self.driver.context.settings.available_node_types[self.node_type]
        changes = {
            "node_config": self.without_instance_type(written.node_config),
            "requirements": Requirements(**{"market": tuple(Market)} | requirements),
        }
        return written.model_copy(update=changes)

    async def catalog(self, **requirements):
        if not self.driver.capabilities.lists_catalog:
            pytest.skip("this driver says that it has no catalog")
        return await self.driver.list_catalog(self.with_requirements(**requirements))

    async def request_entry(self, entry, count=1):
        node_type = self.with_requirements()
        facts = await self.driver.describe(node_type)
        zone = next(z for z in facts.zones if entry.zone in ("", facts.zone_names.get(z, z)))
        return replace(await self.request(count, node_type), entry=entry, zone=zone)

    async def request(self, count, node_type=None):
        settings = await self.driver.adjust_settings(self.driver.context.settings)
        node_type = node_type or settings.available_node_types[self.node_type]
        facts, token = await self.driver.describe(node_type), uuid.uuid4().hex
        tags = tag.birth_tags(settings.cluster_name, CLUSTER_ID, self.node_type, "a" * 52, token)
        return LaunchRequest(
            token=token, node_type=node_type, count=count, tags=tags, zone=facts.zones[0]
        )

    async def workers(self, driver=None):
        listed = await (driver or self.driver).list_instances()
        return {i.id: i for i in listed if i.tags.get(tag.NODE_KIND) == tag.KIND_WORKER}

    async def until(self, condition):
        async with asyncio.timeout(60):
            while True:
                await self.settle()
                if condition(workers := await self.workers()):
                    return workers
                await asyncio.sleep(0.05)

    async def running(self, count):
        batch = self.driver.capabilities.launch_batch
        for first in range(0, count, batch):
            await self.driver.launch(await self.request(min(batch, count - first)))
        return await self.until(lambda found: in_state(found, InstanceState.RUNNING) == count)


def in_state(workers, state):
    return sum(instance.state is state for instance in workers.values())


class DriverContract:
    async def test_a_new_cluster_has_no_workers(self, rig):
        assert await rig.workers() == {}

    async def test_an_instance_is_tagged_from_birth_and_gets_an_address(self, rig):
        request = await rig.request(1)
        assert len(await rig.driver.launch(request)) == 1
        (first_seen,) = (await rig.until(bool)).values()
        # Where tags cannot be stored, those that say what it is must still be derived.
        keys = request.tags if rig.driver.capabilities.tag_batch else (tag.NODE_KIND, tag.NODE_TYPE)
        assert {k: first_seen.tags.get(k) for k in keys} == {k: request.tags[k] for k in keys}
        (booted,) = (await rig.until(lambda w: in_state(w, InstanceState.RUNNING))).values()
        assert booted.private_ip

    async def test_a_repeated_launch_makes_nothing_more_even_after_a_restart(self, rig):
        if not rig.driver.capabilities.repeatable_launch:
            pytest.skip("this driver says that its launches cannot be repeated")
        request = await rig.request(min(2, rig.driver.capabilities.launch_batch))
        first = await rig.driver.launch(request)
        again = await rig.restarted().launch(request)
        assert sorted(i.id for i in again) == sorted(i.id for i in first)
        workers = await rig.until(lambda w: in_state(w, InstanceState.RUNNING) >= request.count)
        assert len(workers) == request.count

    async def test_launches_at_the_same_time_make_distinct_instances(self, rig):
        requests = [await rig.request(1), await rig.request(1)]
        slots = asyncio.Semaphore(rig.driver.capabilities.concurrent_writes)

        async def launch(request):
            async with slots:
                return await rig.driver.launch(request)

        await asyncio.gather(*map(launch, requests))
        assert len(await rig.until(lambda w: in_state(w, InstanceState.RUNNING) >= 2)) == 2

    async def test_a_restarted_driver_lists_every_page(self, rig):
        launched = await rig.running(rig.many)
        assert (await rig.workers(rig.restarted())).keys() == launched.keys()

    async def test_terminating_removes_only_that_instance_and_can_be_repeated(self, rig):
        doomed, kept = await rig.running(2)
        assert not await rig.driver.terminate([doomed])
        assert list(await rig.until(lambda workers: doomed not in workers)) == [kept]
        assert await is_gone_or_fine(rig.driver.terminate([doomed]))
        await rig.settle()
        assert list(await rig.workers()) == [kept]

    async def test_an_unknown_id_is_gone_and_harms_nothing(self, rig):
        launched = await rig.running(1)
        assert await is_gone_or_fine(rig.driver.terminate([rig.unknown_id]))
        await rig.settle()
        assert (await rig.workers()).keys() == launched.keys()

    async def test_tags_are_merged_and_survive_a_restart(self, rig):
        if not rig.driver.capabilities.tag_batch:
            pytest.skip("this driver says that it cannot write tags")
        ((instance_id, before),) = (await rig.running(1)).items()
        change = {tag.NODE_STATUS: tag.STATUS_UP_TO_DATE, tag.RUNTIME_HASH: "b" * 52}
        assert not await rig.driver.tag([instance_id], change)
        await rig.until(lambda workers: change.items() <= workers[instance_id].tags.items())
        after = (await rig.workers(rig.restarted()))[instance_id]
        assert after.tags == {**before.tags, **change}

    async def test_one_instance_stops_and_starts_again(self, rig):
        if not rig.driver.capabilities.can_stop:
            pytest.skip("this driver says that it cannot stop instances")
        (instance_id,) = await rig.running(1)
        for call, state in (
            (rig.driver.stop, InstanceState.STOPPED),
            (rig.driver.start, InstanceState.RUNNING),
        ):
            assert not await call([instance_id])
            workers = await rig.until(lambda found, state=state: in_state(found, state))
            assert workers[instance_id].reusable
            assert not await call([instance_id]), "a repeat must succeed"

    async def test_a_failed_list_is_an_error_and_not_an_empty_cluster(self, rig):
        if rig.outage is None:
            pytest.skip("this provider has no service to fail")
        await rig.running(1)
        with rig.outage(), pytest.raises(ProviderError):
            await rig.driver.list_instances()
        assert len(await rig.workers()) == 1

    async def test_another_clusters_instances_are_not_listed(self, rig):
        if rig.add_stranger is None:
            pytest.skip("this provider holds one cluster only")
        stranger = await rig.add_stranger()
        launched = await rig.running(1)
        assert len(launched) == 1
        assert stranger not in {instance.id for instance in await rig.driver.list_instances()}

    async def test_the_catalog_has_each_pool_once_in_zones_that_the_type_reaches(self, rig):
        entries = await rig.catalog()
        facts = await rig.driver.describe(rig.with_requirements())
        pools = [(entry.instance_type, entry.zone, entry.market) for entry in entries]
        assert len(set(pools)) == len(pools)
        assert {entry.market for entry in entries} == set(Market)
        reached = {facts.zone_names.get(zone, zone) for zone in facts.zones}
        assert {entry.zone for entry in entries} <= reached | {""}
        assert all(entry.cpus > 0 and entry.memory_gib > 0 and entry.family for entry in entries)
        assert any(entry.price_per_hour for entry in entries)

    @pytest.mark.parametrize("market", Market)
    async def test_a_launch_takes_its_machine_zone_and_market_from_the_entry(self, rig, market):
        usable = [e for e in await rig.catalog() if e.market is market and e.in_stock]
        entry = max(usable, key=lambda e: (not e.gpus, e.cpus, e.zone, e.instance_type))
        request = await rig.request_entry(entry)
        (launched,) = await rig.driver.launch(request)
        if rig.driver.capabilities.repeatable_launch:  # by a driver that has read no catalog
            assert [i.id for i in await rig.restarted().launch(request)] == [launched.id]
        (found,) = (await rig.until(lambda w: in_state(w, InstanceState.RUNNING))).values()
        assert (found.instance_type, found.spot) == (entry.instance_type, market is Market.SPOT)
        assert entry.zone in ("", found.zone)

    async def test_a_launch_that_fails_late_is_listed_with_its_cause(self, rig):
        if rig.fail_late is None:
            pytest.skip("this provider refuses a launch at once or not at all")
        rig.fail_late()
        (launched,) = await rig.driver.launch(await rig.request(1))
        found = (await rig.until(lambda w: any(i.failure for i in w.values())))[launched.id]
        assert found.failure.code is Code.NO_CAPACITY
        assert found.state in (InstanceState.TERMINATING, InstanceState.STOPPED)

    async def test_a_spot_notice_shows_with_a_deadline_that_stays(self, rig):
        if rig.interrupt is None:
            pytest.skip("this provider gives no notice")
        entry = next(e for e in await rig.catalog() if e.market is Market.SPOT and e.in_stock)
        for _ in range(2):
            await rig.driver.launch(await rig.request_entry(entry))
        warned, other = await rig.until(lambda w: in_state(w, InstanceState.RUNNING) == 2)
        rig.interrupt(warned)
        workers = await rig.until(lambda found: found[warned].notice_deadline)
        assert workers[other].notice_deadline is None
        assert (await rig.workers())[warned].notice_deadline == workers[warned].notice_deadline

    async def test_a_diagnosis_changes_nothing_and_names_a_fix_for_each_failure(self, rig):
        if rig.deny is None:
            pytest.skip("this provider has no permissions to test")
        settings = rig.driver.context.settings
        healthy = await rig.driver.diagnose(settings)
        assert any(result.passed for result in healthy)
        assert [result for result in healthy if result.passed is False] == []
        with rig.deny():
            failed = [r for r in await rig.driver.diagnose(settings) if r.passed is False]
        assert failed
        assert all(result.detail and result.fix for result in failed)
        await rig.settle()
        assert await rig.workers() == {}


async def is_gone_or_fine(call):
    try:
        return all(isinstance(error, Gone) for error in (await call).values())
    except Gone:
        return True
