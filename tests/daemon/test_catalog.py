"""The real process chooses from a fake cloud's catalog, and `offerings` shows its back-offs."""

import json

from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import CPUS, aliyun_file


def test_a_sold_out_offering_is_passed_over_and_listed_with_its_back_off(tmp_path, gcs, cloud):
    config = aliyun_file(cloud)
    workers = config["available_node_types"]["cpu"]
    config["available_node_types"]["cpu"] = {
        "node_config": workers["node_config"],
        "requirements": {"cpus": {"min": 2}},
    }

    def offerings(*arguments):
        done = run_cli("offerings", "--config", daemon.config_path, *arguments, env=daemon.env)
        assert done.returncode == 0, done.stderr
        return done.stdout

    with Daemon(tmp_path, gcs.address, config) as daemon:
        daemon.wait_until_ready()
        saved = tmp_path / "saved.csv"
        saved.write_text(offerings("--format=csv"))
        cloud.stock["cn-hangzhou-b", "ecs.c6.large"] = 0
        gcs.set_demand((CPUS, 1))
        daemon.wait_for(lambda: cloud.vms, "a launch of another offering")
        listed = offerings("--offerings", saved, "--daemon", daemon.url, "--format=json")
    cheapest, *others = json.loads(listed)["offerings"]
    assert cheapest["instance_type"] == "ecs.c6.large"
    assert cheapest["backoff"]["cause"]["code"] == "no_capacity"
    assert {offering["backoff"] for offering in others} == {None}
    assert (tmp_path / "state/catalog.json").exists()
