import json

import pytest
import yaml

from autoscalerd.config.loader import load_config
from autoscalerd.model.problems import ConfigError
from autoscalerd.providers.registry import find_file_rules
from tests.support.config_files import BASE, by_key, load, problems


@pytest.mark.parametrize(
    "saved",
    [
        BASE.encode("utf-8-sig"),
        BASE.encode("utf-16"),
        BASE.replace("\n", "\r\n").encode(),
        f"---\n{BASE}...\n",
        BASE.replace("4", '"4"').replace("2", "2.0"),
        BASE + "    labels:\nsetup_commands:\ndocker:\nautoscalerd:\n",
        BASE.replace("  cpu.small:\n", "  cpu.small:\n    <<: {resources: {GPU: 1}}\n"),
        json.dumps(yaml.safe_load(BASE)),
        json.dumps(yaml.safe_load(BASE), indent="\t"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, saved):
    assert load(tmp_path, saved).settings == load(tmp_path, BASE).settings


def test_merge_keys_follow_yaml(tmp_path):
    text = """\
    metadata: {a: &a {x: 1, y: 1}, b: &b {<<: *a, y: 2, z: 2}}
    provider: {type: process, merged: {z: 3, <<: [*a, *b]}}
    """
    loaded = load(tmp_path, BASE, text)
    assert loaded.settings.provider.options == {"merged": {"x": 1, "y": 1, "z": 3}}
    assert not loaded.warnings


def test_text_stays_as_it_was_typed(tmp_path):
    text = """\
    cluster_name: 2024-05-01
    head_node_type: 010
    provider: {type: process}
    setup_commands: [true]
    available_node_types:
      010:
        labels: {python: 3.10, spot: no, on: 1e3, 7: 0x1F, until: 18:00}
        node_config: {Version: 2012-10-17, Size: 10, Spot: yes}
    """
    settings = load(tmp_path, text).settings
    node_type = settings.available_node_types["010"]
    assert (settings.cluster_name, settings.head_node_type) == ("2024-05-01", "010")
    assert settings.worker_setup_commands == ("true",)
    labels = {"python": "3.10", "spot": "no", "on": "1e3", "7": "0x1F", "until": "18:00"}
    assert node_type.labels == labels
    assert node_type.node_config == {"Version": "2012-10-17", "Size": 10, "Spot": True}


def test_json_may_hold_any_character(tmp_path):
    commands = ["echo 🚀 ✅", r"printf '\ud83d\ude80'"]
    text = json.dumps({"setup_commands": commands})
    assert list(load(tmp_path, BASE, text).settings.worker_setup_commands) == commands


def test_a_repeated_key_is_pointed_out_and_the_later_one_wins(tmp_path):
    loaded = load(tmp_path, BASE + "max_workers: 9\n")
    assert loaded.settings.max_workers == 9
    assert "line 8" in by_key(loaded.warnings)["max_workers"]


def chain_of_aliases(links, width):
    lines = (f"k{n + 1}: &k{n + 1} [{', '.join([f'*k{n}'] * width)}]" for n in range(links))
    return "k0: &k0 x\n" + "\n".join(lines)


REFUSED = {
    "too large": (b"#" * (4 * 2**20 + 1), "4 MiB"),
    "alias bomb": (chain_of_aliases(30, 9), "expands past"),
    "merge bomb": (
        "k0: &k0 {a: 1}\n"
        + "".join(f"k{n + 1}: &k{n + 1} {{<<: [*k{n}, *k{n}]}}\n" for n in range(20)),
        "expands past",
    ),
    "repeated long text": (f"a: &a {'x' * 2**20}\nb: [*a, *a, *a, *a, *a]", "expands past"),
    "long key": (f"? {'k' * 5000}\n: 1", "longer than"),
    "cycle": ("a: &a [*a]", "contains it"),
    "deep brackets": ("[" * 1_000_000, "nest"),
    "deep lists": ("- " * 100_000, "levels deep"),
    "deep aliases": (chain_of_aliases(200, 1), "levels deep"),
    "tab": ("provider:\n\ttype: process\n", "line 2: is indented with a tab"),
    "no-break space": (
        "provider:\n\u00a0\u00a0type: process\n".encode(),
        "line 2: holds a no-break space",
    ),
    "no-break space after a key": ("a:\u00a0b\nc: d\n".encode(), "line 1: holds a no-break"),
    "and then a gap": ("a:\u00a0b\n\n\nc: d\n".encode(), "line 1: holds a no-break"),
    "code fence": ("```yaml\na: 1\n```\n", "Markdown"),
    "latin-1": ("a: 1\n# café\nb: 2\n".encode("latin-1"), "UTF-8"),
    "empty": ("# nothing\n", "is empty"),
    "a list": ("- a\n", "keys and values"),
    "two documents": ("a: 1\n---\nb: 2\n", "single document"),
    "unknown alias": ("a: *b\n", "undefined alias"),
    "python tag": ("a: !!python/name:os.getcwd\n", "YAML tag"),
    "negation": ("a: {zone: !east }\n", "in quotes"),
    "wrong tag": ("max_workers: !!int many\n", "not a valid int"),
    "template": ("cluster_name: {{name}}\n", "placeholder"),
}


@pytest.mark.parametrize(("text", "cause"), REFUSED.values(), ids=REFUSED)
def test_an_unreadable_file_gets_a_message_with_the_cause(tmp_path, text, cause):
    (problem,) = problems(tmp_path, text)
    assert problem.file == str(tmp_path / "0.yaml")
    assert cause in problem.message


def test_each_unreadable_file_is_reported(tmp_path):
    with pytest.raises(ConfigError) as caught:
        load_config([tmp_path / "absent.yaml", tmp_path], find_file_rules)
    absent, folder = caught.value.problems
    assert "No such file" in absent.message
    assert "directory" in folder.message
