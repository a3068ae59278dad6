import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field

from autoscalerd.config.options import check_options, parse_options
from autoscalerd.model.problems import ConfigError, Findings
from tests.support.config_files import by_key


class Disk(BaseModel):
    model_config = ConfigDict(extra="forbid")

    size: int


class Options(BaseModel):
    region: str
    zones: str | list[str] = "a"
    disks: list[Disk] = []
    vm_class: str = Field("small", validation_alias=AliasChoices("vm_class", "vmclass"))


def test_empty_keys_aliases_and_rays_own_keys_are_no_mistake():
    values = {"region": "r", "zones": None, "vmclass": "big", "use_internal_ips": True}
    assert check_options(Options, values, "provider") == Findings()
    assert parse_options(Options, values, "provider").vm_class == "big"


def test_problems_are_given_by_key():
    values = {"regoin": "r", "zones": 5, "disks": [{"size": 1, "sise": 2}]}
    assert by_key(check_options(Options, values, "provider").problems) == {
        "provider.region": "is required; is regoin misspelt?",
        "provider.zones": "must be text; put it in quotes",
        "provider.disks[0].sise": "unknown key; did you mean size?",
    }
    with pytest.raises(ConfigError, match=r"provider\.region"):
        parse_options(Options, values, "provider")


@pytest.mark.parametrize(
    ("extra", "problems", "warnings"),
    [
        ("forbid", {"x.zone", "x.colour"}, set()),
        ("ignore", set(), {"x.zone", "x.colour"}),
        ("allow", set(), {"x.zone"}),
    ],
)
def test_the_model_decides_what_an_unknown_key_is(extra, problems, warnings):
    class Configured(Options):
        model_config = ConfigDict(extra=extra)

    findings = check_options(Configured, {"region": "r", "zone": "a", "colour": "b"}, "x")
    assert by_key(findings.problems).keys() == problems
    assert by_key(findings.warnings).keys() == warnings
    assert "did you mean zones?" in by_key(findings.problems + findings.warnings)["x.zone"]
