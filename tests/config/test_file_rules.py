"""What the loader takes from a driver's class, an installed one's included."""

import pytest

from autoscalerd.daemon.loading import load_checked
from autoscalerd.daemon.reloading import check_same_cluster
from autoscalerd.model.problems import ConfigError
from autoscalerd.providers import Capabilities, Driver, FileRules, registry
from tests.support.config_files import BASE, write_files

BUDGET = "max_price_per_hour: 5"
CLOUD_INIT = "autoscalerd: {worker_setup: cloud-init}"


@pytest.fixture
def load_with(tmp_path, monkeypatch):
    def load(overlay, rules=None, **capabilities):
        class Installed(Driver):
            @classmethod
            def file_rules(cls, provider):
                return rules or super().file_rules(provider)

        Installed.capabilities = Capabilities(**capabilities)
        for module in (registry.__name__, load_checked.__module__):
            monkeypatch.setattr(f"{module}.find_driver", lambda provider: Installed)
        return load_checked(write_files(tmp_path, BASE, overlay)).settings

    return load


def test_a_budget_waits_for_the_look_up_unless_the_driver_has_no_prices(load_with):
    assert load_with(BUDGET).max_price_per_hour == 5
    with pytest.raises(ConfigError, match="price_per_hour: is required"):
        load_with(BUDGET, FileRules(looks_up_prices=False))


def test_cloud_init_needs_a_driver_that_takes_user_data(load_with):
    assert load_with(CLOUD_INIT, takes_user_data=True).autoscalerd.worker_setup == "cloud-init"
    with pytest.raises(ConfigError, match="takes no user data"):
        load_with(CLOUD_INIT)


def test_a_driver_supplies_defaults_and_says_which_keys_need_a_restart(load_with):
    rules = FileRules(defaults={"auth": {"ssh_user": "core"}}, scope_keys=("site.name",))
    before = load_with("provider: {site: {name: a, retries: 1}}", rules)
    assert before.auth.ssh_user == "core"
    check_same_cluster(before, load_with("provider: {site: {name: a, retries: 2}}", rules))
    with pytest.raises(ConfigError, match=r"provider\.site\.name: cannot change"):
        check_same_cluster(before, load_with("provider: {site: {name: b}}", rules))
