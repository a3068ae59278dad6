"""The AWS driver on a fake account. Import `make_rig` and `rig`, with `fake_aws`'s fixtures."""

import time
from contextlib import contextmanager

import pytest

from autoscalerd.model import tags as tag
from autoscalerd.providers import DriverContext
from autoscalerd.providers.aws.driver import AwsDriver
from tests.providers.contract import Rig
from tests.support.documents import settings_from_document

SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}


@pytest.fixture
async def make_rig(aws, tmp_path):
    drivers = []

    @contextmanager
    def refusing(action, code):
        aws.proxy.refusing[action] = code
        yield
        aws.proxy.refusing.clear()

    async def add_stranger():
        tags = {tag.CLUSTER_NAME: "other", tag.NODE_KIND: tag.KIND_WORKER}
        return aws.add_instance(tags)["InstanceId"]

    def interrupt(instance_id):
        aws.proxy.notices[instance_id] = ("instance-terminated-no-capacity", time.time())

    def make(node_config=None, provider=None, head_ip="", may_write=True, **type_keys):
        worker = {"node_config": node_config or aws.node_config(), **type_keys}
        document = {
            "cluster_name": "demo",
            "provider": aws.provider | (provider or {}),
            "head_node_type": "head",
            "available_node_types": {"head": {"node_config": {}}, "cpu": worker},
        }
        context = DriverContext(
            settings=settings_from_document(document),
            gcs_address="127.0.0.1:6379",
            state_dir=tmp_path,
            head_ip=lambda: head_ip,
            may_write=lambda: may_write,
        )

        def new_driver():
            drivers.append(AwsDriver(context))
            return drivers[-1]

        return Rig(
            new_driver(),
            "cpu",
            new_driver,
            outage=lambda: refusing("DescribeInstances", "InternalError"),
            add_stranger=add_stranger,
            many=5,
            without_instance_type=lambda config: config | {"InstanceType": None},
            fail_late=lambda: aws.proxy.late_failures.append("Server.InsufficientInstanceCapacity"),
            interrupt=interrupt,
            deny=lambda: refusing("RunInstances", "UnauthorizedOperation"),
        )

    aws.proxy.page_size = 2
    aws.price_everything()
    yield make
    for driver in drivers:
        await driver.close()


@pytest.fixture
def rig(make_rig):
    return make_rig()


async def describe(rig):
    return await rig.driver.describe(rig.driver.context.settings.available_node_types["cpu"])
