"""The cluster files that the providers' pages show."""

import re

import pytest

from autoscalerd.daemon.loading import load_checked
from tests.support.config_files import write_files
from tests.support.programs import ROOT


@pytest.mark.parametrize("provider", ["aliyun", "kuberay", "oci"])
def test_a_page_s_first_example_is_usable_as_it_stands(tmp_path, provider):
    page = (ROOT / "docs" / "providers" / f"{provider}.md").read_text()
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    loaded = load_checked(write_files(tmp_path, example))
    assert (loaded.settings.provider.type, list(loaded.warnings)) == (provider, [])
