"""Small configs and workloads whose figures can be worked out by hand."""

from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.runner import simulate
from autoscalerd.whatif.workload import Workload
from tests.support.worlds import kind, settings_for

FOUR_CPUS = {"cpu": kind(price=3.6, CPU=4)}  # a thousandth a second; idle timeout of a minute


def job(count=1, duration="5m", resources=None, **keys):
    return {"resources": resources or {"CPU": 1}, "count": count, "duration": duration, **keys}


def workload(jobs, **keys):
    return Workload.model_validate({"version": 1, "length": "20m", "jobs": jobs, **keys})


def run(work, types=FOUR_CPUS, *, name="config", every_round=False, offerings=None, **config):
    candidate = prepare(name, settings_for(types, **config), work, offerings)
    return simulate(work, candidate, every_round=every_round)
