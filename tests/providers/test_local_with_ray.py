"""Real Ray, the real daemon and a real sshd, with the `local` provider."""

import pytest

from tests.support.daemon import Daemon
from tests.support.ray_cluster import RAY, RayCluster
from tests.support.sshd import running_sshd

HOST = "127.0.0.3"
VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_gcs_rpc_server_reconnect_timeout_s": "5",  # a raylet left by a failed test ends soon
}
JOB = """
@ray.remote(label_selector={"ray.io/accelerator-type": "T4", "ray.io/market-type": "on-demand"})
class Holder:
    def where(self):
        return ray.util.get_node_ip_address()

holder = Holder.options(num_cpus=1).remote()
result = ray.get(holder.where.remote(), timeout=120)
"""


@pytest.mark.ray
def test_a_host_joins_for_work_outlives_the_daemons_state_and_leaves_when_idle(tmp_path):
    with RayCluster() as cluster, running_sshd(tmp_path, [HOST], VARIABLES) as sshd:
        start = (
            f"{RAY} start --address=$RAY_HEAD_IP:$RAY_HEAD_PORT --node-ip-address=$MACHINE_IP"
            f" --temp-dir={cluster.folder}/host --object-store-memory={100 * 2**20}"
            " --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0"
            " && while echo; do sleep 1; done"  # so that the first daemon stops in mid-command
        )
        hosts = {"resources": {"CPU": 1, "accelerator_type:T4": 1}, "idle_timeout_s": 3}
        config = {
            "provider": {"type": "local", "head_ip": cluster.ip, "worker_ips": [HOST]},
            "min_workers": 0,
            "available_node_types": {"local.cluster.node": hosts},
            "auth": sshd.auth,
            "autoscalerd": {"ssh_port": sshd.port},
            "worker_start_ray_commands": ["echo start >> ~/calls", start],
        }
        job = cluster.driver()
        with Daemon(tmp_path / "first", cluster.address, config, env=cluster.env):
            assert job.run(JOB) == HOST
        with Daemon(tmp_path / "second", cluster.address, config, env=cluster.env) as daemon:
            daemon.wait_for(lambda: daemon.nodes("running"), "the adoption")
            job.run("ray.kill(holder)")
            daemon.wait_for(lambda: daemon.events("terminate"), "the release")
        assert job.run("result = sum(node['Alive'] for node in ray.nodes())") == 1
        assert sshd.lines(HOST) == ["start"]
