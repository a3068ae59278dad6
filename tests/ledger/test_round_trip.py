"""A simulated day is written as a trace, and that is simulated in turn."""

from pytest import approx

from autoscalerd.cli.trace import write_workload
from autoscalerd.daemon.loading import load_checked
from autoscalerd.ledger.reports import Question
from autoscalerd.whatif.candidates import prepare
from autoscalerd.whatif.runner import _Trial, simulate
from autoscalerd.whatif.workload import load_workload
from tests.support.programs import ROOT
from tests.support.worlds import virtual


@virtual
async def watch(workload, candidate):
    world = _Trial(workload, candidate, every_round=False)
    ledger = world.keep_ledger()
    ledger.sample_every_s = 30  # as on a very large cluster, and ten times as quick to test
    try:
        result = await world.run(lambda share: None)
        whole = Question(0, world.clock.wall())
        status = world.daemons[0].reconciler.status()
        return result, await ledger.cost(whole), await ledger.work(whole), status
    finally:
        await world.aclose()


def test_a_day_s_trace_costs_within_a_tenth_of_that_day(tmp_path):
    settings = load_checked([ROOT / "config/process.yaml"]).settings
    workload, _ = load_workload(ROOT / "config/workloads/office-day.yaml")
    day, report, history, status = watch(workload, prepare("day", settings, workload))
    assert report.total == approx(day.nodes.cost, rel=0.01)

    write_workload(history, status, tmp_path / "trace.yaml")
    traced, warnings = load_workload(tmp_path / "trace.yaml")
    again = simulate(traced, prepare("again", settings, traced))
    assert not warnings
    assert again.nodes.cost == approx(day.nodes.cost, rel=0.1)
