import copy
import random
from pathlib import Path

import pytest
import yaml

from autoscalerd.config.keys import walk
from autoscalerd.config.policy import build_policy
from autoscalerd.model.problems import ConfigError, Findings, Problem
from tests.support.config_files import BASE, by_key, load, problems
from tests.support.documents import settings_from_document

SMALL = "available_node_types.cpu.small"


def on_small(keys):
    return f"available_node_types: {{cpu.small: {{{keys}}}}}"


def test_every_problem_is_reported_against_the_file_that_set_the_key(tmp_path):
    base = BASE + "    min_workers: 5\nidle_timeout_minute: 3\n"
    overlay = "max_workers: 3\n" + on_small("price_per_hour: -1")

    def driver(settings):
        return Findings((Problem("provider.region", "is required"),))

    found = problems(tmp_path, base, overlay, check=driver)
    assert {(Path(problem.file).name, problem.key) for problem in found} == {
        ("0.yaml", "idle_timeout_minute"),
        ("0.yaml", "provider.region"),
        ("1.yaml", "max_workers"),
        ("1.yaml", f"{SMALL}.price_per_hour"),
    }


@pytest.mark.parametrize(
    ("overlay", "key", "message"),
    [
        ("max_worker: 3", "max_worker", "did you mean max_workers?"),
        ("MAX-WORKERS: 3", "MAX-WORKERS", "did you mean max_workers?"),
        (on_small("price_per_hr: 1"), f"{SMALL}.price_per_hr", "did you mean price_per_hour?"),
        (on_small("auth: {}"), f"{SMALL}.auth", "belongs at the top level"),
        (on_small("max_price_per_hour: 1"), f"{SMALL}.max_price_per_hour", "top level"),
        ("headroom: []", "headroom", "belongs under autoscalerd"),
        ("resources: {}", "resources", "in an entry of available_node_types"),
        ("provider: {endpiont: 'http://a'}", "provider.endpiont", "did you mean endpoint?"),
        ("provider: {endpoint: 'a:80'}", "provider.endpoint", "base URL"),
        ("max_workers: -1", "max_workers", "at least 0"),
        ("max_workers: true", "max_workers", "not true or false"),
        ("max_workers: 1.5", "max_workers", "whole number"),
        (f"max_workers: {'9' * 5000}", "max_workers", "too large"),
        ("idle_timeout_minutes: .nan", "idle_timeout_minutes", "finite"),
        ("upscaling_speed: .inf", "upscaling_speed", "finite"),
        ("idle_timeout_minutes: 1e308", "idle_timeout_minutes", "at most"),
        (on_small("price_per_hour: '0,5'"), f"{SMALL}.price_per_hour", "plain number"),
        (on_small("resources: {GPU: 0.5}"), f"{SMALL}.resources.GPU", "whole number"),
        (on_small("resources: {GPU: }"), f"{SMALL}.resources.GPU", "is empty"),
        (on_small("min_workers: 2, max_workers: 1"), f"{SMALL}.min_workers", "max_workers of 1"),
        (on_small("min_workers: 5"), "max_workers", "add up to 5"),
        ("autoscalerd: {poll_interval_s: 0}", "autoscalerd.poll_interval_s", "more than 0"),
        ("auth_mode: on", "auth_mode", "'token' or 'disabled'"),
        ("setup_commands: ls", "setup_commands", "must be a list"),
        ("setup_commands: [ls, echo a: b]", "setup_commands[1]", "in quotes"),
        ("cluster_name: ../up", "cluster_name", "no /"),
        ("head_node_type: cpu.smal", "head_node_type", "did you mean cpu.small?"),
        ("max_price_per_hour: 5", f"{SMALL}.price_per_hour", "is required"),
        ("docker: {image: ray}", "docker.container_name", "is required"),
        ("docker: {container_name: ray}", "docker.image", "is required"),
        ("worker_nodes: {ImageId: a}", "worker_nodes", "available_node_types"),
        ("initial_workers: 0", "initial_workers", "min_workers"),
        ("auth: {ssh_user: YOUR_USERNAME}", "auth.ssh_user", "replace it with your own ssh_user"),
        ("provider: {ips: [10.0.0.1, ...]}", "provider.ips[1]", "remove it"),
        ("provider: {project: <my project>}", "provider.project", "placeholder"),
        ("max_workers: TYPICALLY_THE_NUMBER_OF_HOSTS", "max_workers", "placeholder"),
        (on_small("node_config: {ImageId: ami-xxxxxx}"), f"{SMALL}.node_config.ImageId", "own"),
    ],
    ids=lambda value: value[:40],
)
def test_one_mistake_gives_one_problem(tmp_path, overlay, key, message):
    (problem,) = problems(tmp_path, BASE, overlay)
    assert problem.key == key
    assert message in problem.message


@pytest.mark.parametrize(
    ("overlay", "key", "message"),
    [
        ("provider: {cache_stopped_node: no}", "provider.cache_stopped_node", "did you mean"),
        ("min_workers: 1", "min_workers", "ignored"),
        ("available_node_types: {b: {price_per_hour: 1}}", f"{SMALL}.price_per_hour", "weighed"),
        ("head_node_type: cpu.small\n" + on_small("min_workers: 1"), f"{SMALL}.min_workers", "0"),
    ],
)
def test_what_ray_accepts_is_only_a_warning(tmp_path, overlay, key, message):
    assert message in by_key(load(tmp_path, BASE, overlay).warnings)[key]


def test_real_values_are_not_taken_for_placeholders(tmp_path):
    node_config = {
        "type": "ONE_TO_ONE_NAT",
        "Version": "$Latest",
        "Tags": [{"Key": "PROJECT_ID"}],
        "UserData": "<script>echo ${HOME}</script>",
    }
    overlay = {
        "available_node_types": {"cpu.small": {"node_config": node_config}},
        "docker": {"run_options": ["-v ${HOME}:/data"]},
    }
    settings = load(tmp_path, BASE, yaml.safe_dump(overlay)).settings
    assert settings.available_node_types["cpu.small"].node_config == node_config


def test_a_misspelt_provider_type_key_is_named(tmp_path):
    found = by_key(problems(tmp_path, BASE.replace("type: process", "tpye: process")))
    assert found == {"provider.type": "is required; is tpye misspelt?"}


def test_an_empty_document_names_what_is_required(tmp_path):
    assert by_key(problems(tmp_path, "{}")).keys() == {"cluster_name", "provider.type"}


def test_a_cloud_cluster_with_no_name_is_pointed_out(tmp_path):
    assert list(by_key(load(tmp_path, "provider: {type: gcp}").warnings)) == ["cluster_name"]
    assert not load(tmp_path, "provider: {type: readonly}").warnings


def test_aws_may_leave_prices_to_be_looked_up(tmp_path):
    loaded = load(tmp_path, "provider: {type: aws}\nmax_price_per_hour: 5")
    assert list(by_key(loaded.lookups)) == [
        "available_node_types.ray.worker.default.price_per_hour"
    ]


@pytest.mark.parametrize(
    "overlay",
    [
        "provider: {secret: 'hunter2}",
        "provider: {secret: !hunter2 }",
        "provider: {secret: *hunter2}",
        "provider: {secret: <hunter2>}",
        "provider: {endpoint: 'ftp://me:hunter2@host'}",
        "provider: {cache_stopped_nodes: hunter2}",
        "provider: hunter2",
        "access_key: hunter2",
        "setup_commands: [{login hunter2: now}]",
    ],
)
def test_no_message_repeats_a_secret(tmp_path, overlay):
    assert "hunter2" not in str(problems(tmp_path, BASE, overlay))


def test_any_value_in_any_place_is_accepted_or_explained():
    examples = Path(__file__).parents[2] / "config"
    documents = [
        yaml.safe_load((examples / name).read_text()) for name in ("aws.yaml", "local.yaml")
    ]
    tuning = yaml.safe_load((examples / "overlays/budget.yaml").read_text())["autoscalerd"]
    odd = [None, "", "x", -1, 1.5, True, [], [None], [[1]], {}, {"": None}, {"a": {"b": []}}]
    chance = random.Random(1)
    outcomes = set()
    for _ in range(500):
        document = copy.deepcopy(chance.choice(documents) | {"autoscalerd": tuning})
        for _ in range(chance.randint(1, 3)):
            places = dict(walk(document))
            path = chance.choice(list(places)[1:])
            places[path[:-1]][path[-1]] = copy.deepcopy(chance.choice(odd))
        before = copy.deepcopy(document)
        try:
            build_policy(settings_from_document(document), {}, 0)
            outcomes.add("accepted")
        except ConfigError as error:
            assert error.problems and all(problem.key for problem in error.problems)
            outcomes.add("explained")
        assert document == before
    assert outcomes == {"accepted", "explained"}
