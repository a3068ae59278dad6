import pytest

from autoscalerd.model import tags as tag
from autoscalerd.providers import DriverContext, Gone, InstanceState, Misconfigured, NoCapacity
from autoscalerd.providers.local import LOCAL_TYPE, LocalDriver
from tests.providers.contract import DriverContract, Rig
from tests.support.documents import settings_from_document

HEAD, HOSTS = "127.0.0.9", ["127.0.0.2", "127.0.0.3", "127.0.0.4"]


def settings_for(**provider):
    provider = {"type": "local", "head_ip": HEAD, "worker_ips": HOSTS} | provider
    return settings_from_document({"cluster_name": "lab", "min_workers": 0, "provider": provider})


@pytest.fixture
def live():
    return {HEAD}


@pytest.fixture
def make_rig(tmp_path, live):
    def make(**provider):
        context = DriverContext(
            settings=settings_for(**provider),
            gcs_address=f"{HEAD}:6379",
            state_dir=tmp_path,
            head_ip=lambda: HEAD,
            live_ips=lambda: live,
        )
        return Rig(LocalDriver(context), LOCAL_TYPE, lambda: LocalDriver(context))

    return make


@pytest.fixture
def rig(make_rig):
    return make_rig()


async def launch(rig, count=1):
    return [instance.id for instance in await rig.driver.launch(await rig.request(count))]


class TestContract(DriverContract):
    pass


async def test_a_host_that_runs_ray_is_listed_and_never_claimed(rig, live):
    live.add(HOSTS[0])
    assert list(await rig.workers()) == [HOSTS[0]]
    assert await launch(rig, 3) == HOSTS[1:]
    with pytest.raises(NoCapacity):
        await launch(rig)


async def test_a_name_is_matched_to_ray_by_its_address(make_rig, live):
    rig = make_rig(worker_ips=["localhost", "127.0.0.1", HEAD])
    live.add("127.0.0.1")
    assert {i.id: i.private_ip for i in (await rig.workers()).values()} == {
        "localhost": "127.0.0.1"
    }
    with pytest.raises(NoCapacity):
        await launch(rig)


async def test_a_released_host_is_free_only_once_its_raylet_has_left(make_rig, live):
    rig = make_rig(worker_ips=HOSTS[:1])
    live.update(await launch(rig))
    await rig.driver.terminate(HOSTS[:1])
    assert (await rig.workers())[HOSTS[0]].state is InstanceState.TERMINATING
    with pytest.raises(NoCapacity):
        await launch(rig)
    live.remove(HOSTS[0])
    assert await launch(rig) == HOSTS[:1]


async def test_a_host_that_failed_is_not_the_next_one_tried(rig):
    await rig.driver.terminate(await launch(rig))
    assert await launch(rig) == [HOSTS[1]]


async def test_a_host_taken_out_of_the_file_is_listed_until_it_is_released(rig, make_rig):
    await launch(rig)
    assert list(await make_rig(worker_ips=HOSTS[1:]).workers()) == [HOSTS[0]]


async def test_a_free_host_cannot_be_tagged(rig):
    failures = await rig.driver.tag([HOSTS[0]], {tag.NODE_STATUS: tag.STATUS_UP_TO_DATE})
    assert isinstance(failures[HOSTS[0]], Gone)
    assert await rig.workers() == {}


@pytest.mark.parametrize("text", ["{", '{"version": 2, "hosts": {}}'])
async def test_claims_that_cannot_be_read_are_not_an_empty_cluster(rig, tmp_path, text):
    (tmp_path / "local-hosts.json").write_text(text)
    with pytest.raises(Misconfigured, match="delete it"):
        await rig.driver.list_instances()


def test_check_names_the_key():
    def keys(found):
        return [problem.key for problem in found]

    assert keys(LocalDriver.check(settings_for(worker_ips="a")).problems) == ["provider.worker_ips"]
    coordinated = LocalDriver.check(settings_for(coordinator_address="127.0.0.1:1"))
    assert keys(coordinated.problems) == ["provider.coordinator_address"]
    assert keys(LocalDriver.check(settings_for(worker_ips=[HEAD])).warnings) == [
        "provider.worker_ips",
        f"available_node_types.{LOCAL_TYPE}.resources",
    ]
