"""Reading workload files, and the arrivals drawn from them."""

import pytest
import yaml

from autoscalerd.model.problems import ConfigError
from autoscalerd.whatif.arrivals import draw_arrivals
from autoscalerd.whatif.workload import load_workload
from tests.whatif.trials import job, workload

PLAIN = """version: 1
length: 2h
jobs:
  données:
    resources: {CPU: 0.5}
    count: 12
    duration: [90s, 1.5h]
    at: 0
"""


@pytest.fixture
def load(tmp_path):
    def read(content):
        path = tmp_path / "work.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_workload(path)[0]

    return read


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(": 1\n", ': "1"\n').replace("12", "'12'").replace("0.5", '"0.5"'),
        PLAIN.replace("2h", "2 h") + "outages:\n",
    ],
    ids=["plain", "bom", "utf-16", "crlf", "quoted numbers", "a space and an empty key"],
)
def test_a_file_means_the_same_however_it_was_saved(load, content):
    loaded = load(content)
    found = loaded.jobs["données"]
    assert (loaded.length, found.count, found.duration) == (7200, 12, (90, 5400))
    assert found.resources == {"CPU": 0.5}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"version": 2, "novelty": 1}, "version: must be 1"),
        ({"version": None}, "version: must be 1"),
        ({"length": "32d"}, "length: must be at most 31d"),
        ({"length": "0s"}, "length: must be at least 1s"),
        ({"jobs": {}}, "jobs: must hold from 1 to 200 jobs"),
        ({"jobs": [job()]}, "jobs: must be a mapping"),
        ({"outages": [{"at": "1h", "preempts": 50}]}, r"outages[0].preempts: must be at most 1"),
        ({"outages": [{"at": "1h", "until": "1m"}]}, "`until` must be later than `at`"),
        ({"jobs": {"j": job(durration="1m")}}, "unknown key; did you mean duration?"),
        ({"jobs": {"j": job(duration=90)}}, "jobs.j.duration: must be a time with its unit"),
        ({"jobs": {"j": job(duration=["5m", "1m"])}}, "the shortest and the longest"),
        ({"jobs": {"j": job("1,000")}}, "jobs.j.count: must be a whole number"),
        ({"jobs": {"j": job(at="3h")}}, "jobs.j.at: must be earlier than `length`"),
        ({"jobs": {"j": job(every="1m", per_hour=2)}}, "keep one"),
        ({"jobs": {"j": job(until="1m")}}, "needs `every` or `per_hour`"),
        ({"jobs": {"j": job(resources={"CPU": 0})}}, "must ask for some resource"),
        ({"jobs": {"j": job(resources={"GPU": 1.5})}}, "or for whole GPUs"),
        ({"jobs": {"j": job(per_hour=60_000)}}, "arrive 120,000 times, and the limit is 100,000"),
        ({"jobs": {"j": job(5_000_001)}}, "the limit is 5,000,000"),
        ({"jobs": {"j": job(200_001, kind="replica")}}, "replicas, and the limit is 200,000"),
        ({"jobs": {"j": job(kind="replica", placement_group="PACK")}}, "cannot be both"),
        ({"outages": [{"at": "1h"}] * 201}, "outages: must hold at most 200"),
        ({"jobs": {"j": job(1001, placement_group="PACK")}}, "at most 1,000 bundles"),
    ],
)
def test_a_mistake_is_named_by_file_and_key(load, keys, message):
    with pytest.raises(ConfigError, match=r"work\.yaml: ") as caught:
        load(yaml.safe_dump({"version": 1, "length": "2h", "jobs": {"j": job()}, **keys}))
    assert message in str(caught.value)


def test_a_time_of_day_is_not_taken_for_seconds(load):
    with pytest.raises(ConfigError, match="at: must be a time with its unit"):
        load(PLAIN.replace("at: 0", "at: 1:30"))


def test_periodic_arrivals_stop_short_of_until():
    arrivals = draw_arrivals(workload({"j": job(at="1m", every="2m", until="7m")}))
    assert [arrival.at for arrival in arrivals] == [60, 180, 300]


def test_random_arrivals_keep_their_rate_and_their_mean_duration():
    arrivals = draw_arrivals(workload({"j": job(37, ["1m", "3m"], per_hour=100)}, length="10h"))
    batches = [batch for arrival in arrivals for batch in arrival.batches]

    assert len(arrivals) == pytest.approx(1000, rel=0.1)
    assert sum(count for count, _ in batches) == 37 * len(arrivals)
    assert sum(n * s for n, s in batches) / (37 * len(arrivals)) == pytest.approx(120, rel=0.01)


def test_adding_a_job_moves_no_other():
    jobs = {"j": job(2, ["1m", "3m"], per_hour=60)}
    both = draw_arrivals(workload({"new": job(per_hour=60), **jobs}))
    assert [arrival for arrival in both if arrival.job == "j"] == draw_arrivals(workload(jobs))
