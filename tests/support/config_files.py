"""Cluster files for tests of the loader."""

import textwrap

import pytest

from autoscalerd.config.loader import load_config
from autoscalerd.model.problems import ConfigError
from autoscalerd.providers.registry import find_file_rules

BASE = """\
cluster_name: demo
max_workers: 4
provider:
  type: process
available_node_types:
  cpu.small:
    resources: {CPU: 2}
"""


def write_files(folder, *texts):
    """Saved as 0.yaml, 1.yaml and so on."""
    paths = [folder / f"{index}.yaml" for index in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return paths


def load(folder, *texts, check=None):
    return load_config(write_files(folder, *texts), find_file_rules, check)


def problems(folder, *texts, check=None):
    with pytest.raises(ConfigError) as caught:
        load(folder, *texts, check=check)
    return caught.value.problems


def by_key(found):
    messages = {problem.key: problem.message for problem in found}
    assert len(messages) == len(found), found
    return messages
