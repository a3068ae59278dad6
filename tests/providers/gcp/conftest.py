import pytest

from tests.support.fake_gcp import FakeGcp
from tests.support.fake_gcp_resources import ZONES
from tests.support.gcp_rigs import MACHINE, NEVER, GcpDrivers


@pytest.fixture
def cloud():
    with FakeGcp(boot_s=NEVER, stop_s=NEVER, lag_s=NEVER) as fake:
        yield fake


@pytest.fixture
async def drivers(cloud, tmp_path):
    made = GcpDrivers(cloud, tmp_path, MACHINE)
    yield made
    await made.close()


@pytest.fixture
def rig(drivers, cloud):
    rig = drivers.rig({"cache_stopped_nodes": True, "other_zones": [ZONES[1]]})
    rig.without_instance_type = lambda config: config | {"machineType": None}
    rig.fail_late, rig.deny = cloud.fail_late, cloud.deny
    cloud.page_size = 50
    return rig
