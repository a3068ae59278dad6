from autoscalerd.whatif.workload import load_workload
from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import CPUS, add_worker, aliyun_file, join_all, metric

QUICKLY = "import autoscalerd.ledger.ledger as ledger; ledger.SAMPLE_EVERY_S = 0.1"


def test_a_dry_run_counts_spend_and_gives_a_trace_and_writes_nothing(tmp_path, gcs, cloud):
    add_worker(cloud, gcs.cluster_id.hex())
    cloud.settle()
    join_all(cloud, gcs)
    with Daemon(tmp_path, gcs.address, aliyun_file(cloud), "--dry-run").patch(QUICKLY) as daemon:
        daemon.wait_for(lambda: "unattributed" in daemon.get("/api/v1/work")[1])
        daemon.wait_for(lambda: metric(daemon, "autoscalerd_spend_total", node_type="cpu") > 0)
        run_cli("trace", "--daemon", daemon.url, "--output", tmp_path / "seen.yaml", check=True)
    assert [str(row.shape) for row in load_workload(tmp_path / "seen.yaml")[0].rows] == [
        "{CPU: 1}"
    ] * 2
    assert not (tmp_path / "state").exists()


def test_a_ledger_that_cannot_be_used_is_a_problem_and_scaling_goes_on(tmp_path, gcs, cloud):
    (tmp_path / "state/ledger.sqlite").mkdir(parents=True)
    config = aliyun_file(cloud)
    config["autoscalerd"]["daily_spend_alert"] = 40
    with Daemon(tmp_path, gcs.address, config).patch(QUICKLY) as daemon:
        daemon.wait_for(lambda: "ledger_failing" in daemon.problems())
        gcs.set_demand((CPUS, 1))
        daemon.wait_for(lambda: cloud.vms)
        daemon.wait_until_ready()
        assert "cannot be used" in run_cli("cost", "--daemon", daemon.url).stderr
        assert metric(daemon, "autoscalerd_daily_spend_alert") == 40
