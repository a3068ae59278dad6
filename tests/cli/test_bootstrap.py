import yaml

from tests.cli.running import cli
from tests.support.scenes import aliyun_file


def without_a_network(cloud, **keys):
    provider = cloud.provider | {"v_switch_id": None, "security_group_id": None, **keys}
    return aliyun_file(cloud, provider=provider)


def test_it_prints_a_usable_overlay_and_the_same_one_again(cloud, save, tmp_path):
    config = save(without_a_network(cloud, zone_id="cn-hangzhou-h", key_name="ours"))
    first = cli("bootstrap", "--config", config)
    assert first.code == 0, first.err
    overlay = yaml.safe_load(first.out)
    assert cloud.network.v_switches[overlay["provider"]["v_switch_id"]]["ZoneId"] == "cn-hangzhou-h"
    assert "PRIVATE KEY" in (tmp_path / ".ssh" / "ours").read_text()
    assert cli("check", "--config", config, "--config", save(overlay, "network.yaml")).code == 0

    cloud.calls.clear()
    assert cli("bootstrap", "--config", config).out == first.out
    assert cloud.write_calls == 0


def test_what_it_lacks_is_named(cloud, save):
    result = cli("bootstrap", "--config", save(without_a_network(cloud)))
    assert (result.code, result.out) == (1, "")
    assert "set provider.zone_id" in result.err
