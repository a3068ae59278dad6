from datetime import datetime

import pytest

from autoscalerd.config.policy import build_policy
from autoscalerd.model.demand import Request, Shape
from autoscalerd.model.policy import TypeFacts
from autoscalerd.model.problems import ConfigError
from autoscalerd.model.resources import to_amounts
from autoscalerd.model.selectors import parse_selector
from tests.support.config_files import BASE, load, problems

FACTS = TypeFacts(
    resources={"CPU": 8, "GPU": 1, "memory": 1000, "accelerator_type:T4": 1},
    labels={"zone": "a", "arch": "arm"},
    price_per_hour=2.0,
    spot=True,
)


def only_type(tmp_path, overlay, facts):
    (node_type,) = build_policy(load(tmp_path, BASE, overlay).settings, facts, 0).node_types
    return node_type


def test_the_file_wins_over_the_providers_facts(tmp_path):
    overlay = """\
    available_node_types:
      cpu.small: {resources: {memory: 0}, labels: {zone: b}, price_per_hour: 0}
    """
    node_type = only_type(tmp_path, overlay, {"cpu.small": FACTS})
    assert node_type.resources == to_amounts({"CPU": 2, "GPU": 1, "accelerator_type:T4": 1})
    assert node_type.price_per_hour == 0
    assert node_type.labels == {
        "ray.io/node-group": "cpu.small",
        "ray.io/accelerator-type": "T4",
        "ray.io/market-type": "spot",
        "zone": "b",
        "arch": "arm",
    }


@pytest.mark.parametrize(
    ("overlay", "facts", "market"),
    [
        ("{}", {"cpu.small": TypeFacts()}, "on-demand"),
        ("{}", {}, None),
        ("provider: {disable_node_updaters: true}", {"cpu.small": FACTS}, None),
    ],
)
def test_the_market_label_is_promised_only_where_we_set_it(tmp_path, overlay, facts, market):
    assert only_type(tmp_path, overlay, facts).labels.get("ray.io/market-type") == market


def test_a_budget_needs_each_worker_price_by_the_time_of_planning(tmp_path):
    settings = load(tmp_path, "provider: {type: aws}\nmax_price_per_hour: 5").settings
    assert build_policy(settings, {"ray.worker.default": FACTS}, 0).max_price_per_hour == 5
    with pytest.raises(ConfigError, match=r"ray\.worker\.default\.price_per_hour"):
        build_policy(settings, {"ray.worker.default": TypeFacts()}, 0)


def headroom(keys):
    return f"autoscalerd:\n  headroom:\n  - {{resources: {{GPU: 0.5}}, {keys}}}"


def test_headroom_becomes_requests_and_time_alone_changes_nothing(tmp_path):
    settings = load(tmp_path, BASE, headroom("count: 3, label_selector: {rack: 7}")).settings
    shape = Shape.of({"GPU": 0.5}, [parse_selector({"rack": "7"})])
    assert build_policy(settings, {}, 0).headroom == (Request(shape, 3),)
    assert build_policy(settings, {}, 0) == build_policy(settings, {}, 1e9)


OFFICE = "days: mon-fri, from: 8:30, to: 18:00, time_zone: Europe/Berlin"
NIGHT = "days: [Sunday], from: 22:00, to: 06:00, time_zone: UTC"
SMALL_HOURS = "from: 02:30, to: 04:00, time_zone: Europe/Berlin"


@pytest.mark.parametrize(
    ("schedule", "utc", "active"),
    [
        (OFFICE, "2025-01-06 07:29:59", False),  # a Monday in winter
        (OFFICE, "2025-01-06 07:30", True),
        (OFFICE, "2025-01-06 16:59:59", True),
        (OFFICE, "2025-01-06 17:00", False),
        (OFFICE, "2025-07-07 06:30", True),  # a Monday in summer
        (OFFICE, "2025-07-07 16:00", False),
        (OFFICE, "2025-01-11 12:00", False),  # a Saturday
        (NIGHT, "2025-01-05 05:00", False),  # Sunday morning belongs to Saturday's span
        (NIGHT, "2025-01-05 22:00", True),
        (NIGHT, "2025-01-06 05:59", True),
        (NIGHT, "2025-01-06 06:00", False),
        (NIGHT, "2025-01-06 23:00", False),
        ("days: [sat-mon], time_zone: UTC", "2025-01-06 23:59:59", True),
        ("days: [sat-mon], time_zone: UTC", "2025-01-07 00:00", False),
        (SMALL_HOURS, "2025-03-30 00:59", False),  # the clocks jump from 02:00 to 03:00
        (SMALL_HOURS, "2025-03-30 01:00", True),
        (SMALL_HOURS, "2025-10-26 02:59", True),  # they went back an hour
        (SMALL_HOURS, "2025-10-26 03:00", False),
    ],
)
def test_a_schedule_follows_the_wall_clock(tmp_path, schedule, utc, active):
    settings = load(tmp_path, BASE, headroom(f"schedule: {{{schedule}}}")).settings
    now = datetime.fromisoformat(f"{utc}Z").timestamp()
    assert bool(build_policy(settings, {}, now).headroom) is active


@pytest.mark.parametrize(
    ("keys", "key", "message"),
    [
        ("schedule: {days: [someday], time_zone: UTC}", "schedule.days", "mon to sun"),
        ("schedule: {days: [], time_zone: UTC}", "schedule.days", "no day"),
        ("schedule: {to: 6pm, time_zone: UTC}", "schedule.to", "24-hour"),
        ("schedule: {to: 1080, time_zone: UTC}", "schedule.to", "24-hour"),
        ("schedule: {from: 9:00, to: 09:00, time_zone: UTC}", "schedule", "equal"),
        ("schedule: {time_zone: Europe}", "schedule.time_zone", "IANA"),
        ("schedule: {days: mon}", "schedule.time_zone", "is required"),
        ("schedule: {form: 9:00, time_zone: UTC}", "schedule.form", "did you mean from?"),
        ("label_selector: {a: 'in(b'}", "label_selector", "in(a,b)"),
        ("resources: {CPU: 0}", "resources", "some resource"),
    ],
)
def test_mistakes_in_headroom(tmp_path, keys, key, message):
    (problem,) = problems(tmp_path, BASE, headroom(keys))
    assert problem.key == f"autoscalerd.headroom[0].{key}"
    assert message in problem.message
