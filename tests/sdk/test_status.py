"""`get_cluster_status` and `get_cluster_resource_state`."""

import time

from autoscalerd import sdk
from autoscalerd.gcs import wire_pb2 as wire
from autoscalerd.gcs.encode import encode_gang, encode_report
from autoscalerd.model.cluster import BootingNode, FailedLaunch, Report, RequestedNodes
from autoscalerd.model.demand import Gang, GangBundle, Shape

GROUP = "ab" * 18


async def test_nodes_are_sorted_by_what_they_do_and_the_dead_add_no_capacity(gcs):
    resources = {"CPU": 4, "node:10.0.0.1": 1, f"CPU_group_{GROUP}": 1}
    busy = gcs.add_node("busy", "cpu", resources, ip="10.0.0.1", labels={"z": "a"}, busy=True)
    busy.available_resources["CPU"] = 1.5
    busy.instance_type_name = "m5"
    busy.node_activity.append("CPU in use")
    gcs.add_node("leaving", "cpu", {"CPU": 2}, busy=True).status = wire.DRAINING
    idle = gcs.add_node("idle", "gpu", {"GPU": 1})
    idle.idle_duration_ms = 2500
    idle.node_activity.append("left over from its last task")
    gcs.add_node("dead", "cpu", {"CPU": 100}).status = wire.DEAD

    status = await sdk.get_cluster_status(gcs.address)
    assert status.active_nodes[0] == sdk.NodeInfo(
        node_id=busy.node_id.hex(),
        instance_id="busy",
        node_type="cpu",
        instance_type="m5",
        ip_address="10.0.0.1",
        status="running",
        is_head=False,
        usage={"CPU": sdk.Usage(used=2.5, total=4)},
        labels={"z": "a"},
        idle_s=0,
        activity=["CPU in use"],
    )
    assert [node.status for node in status.active_nodes] == ["running", "draining"]
    idlers = [(node.is_head, node.idle_s, node.activity) for node in status.idle_nodes]
    assert idlers == [(True, 0, []), (False, 2.5, [])]
    assert [node.instance_id for node in status.failed_nodes] == ["dead"]
    assert status.usage == {"CPU": sdk.Usage(4.5, 6), "GPU": sdk.Usage(0, 1)}


async def test_launches_come_from_the_autoscalers_report(gcs):
    before = await sdk.get_cluster_status(gcs.address)
    assert before.pending_nodes == before.pending_launches == before.failed_launches == []
    gcs.report = encode_report(
        Report(
            requested=(RequestedNodes("cpu", "m5", 2, 10),),
            booting=(BootingNode("cpu", "m5", "i-1", "10.0.0.1", "booting"),),
            failed=(FailedLaunch("gpu", "g5", 3, "no capacity", 20, 30),),
        )
    )
    status = await sdk.get_cluster_status(gcs.address)
    assert status.pending_launches == [sdk.PendingLaunch("cpu", "m5", 2, 10)]
    assert status.pending_nodes == [sdk.PendingNode("i-1", "cpu", "m5", "10.0.0.1", "booting")]
    assert status.failed_launches == [sdk.FailedLaunch("gpu", "g5", 3, "no capacity", 30)]


async def test_demands_count_a_group_once_and_not_again_for_the_work_inside_it(gcs):
    gcs.set_demand(({"CPU": 2}, 7, {"z": "in(a,b)"}, {"z": "!c"}), ({f"GPU_group_{GROUP}": 1}, 2))
    gang = Gang(f"{GROUP}:STRICT_PACK|PENDING", (GangBundle(Shape.of({"GPU": 1})),) * 2)
    gcs.state.pending_gang_resource_requests.append(encode_gang(gang))
    await sdk.request_cluster_resources(gcs.address, [{"resources": {"CPU": 1}}] * 3)
    bundles = [sdk.BundleDemand({"GPU": 1}, [], 2)]
    assert (await sdk.get_cluster_status(gcs.address)).demands == sdk.Demands(
        tasks_and_actors=[sdk.BundleDemand({"CPU": 2}, [{"z": "in(a,b)"}, {"z": "!c"}], 7)],
        placement_groups=[sdk.PlacementGroupDemand(GROUP, "STRICT_PACK", "PENDING", bundles)],
        floor=[sdk.BundleDemand({"CPU": 1}, [], 3)],
    )


def test_the_timing_covers_the_gcss_work(gcs):
    answer = gcs.GetClusterStatus
    gcs.GetClusterStatus = lambda request: time.sleep(0.1) or answer(request)
    before = time.time()
    timing = sdk.get_cluster_status_sync(gcs.address).timing
    assert timing.seconds >= 0.1
    assert before <= timing.requested_at <= time.time() - timing.seconds


async def test_the_raw_state_is_the_gcss_own(gcs):
    gcs.add_node("i-1", "cpu", {"CPU": 2, "node:10.0.0.1": 1})
    gcs.set_demand(({"CPU": 2}, 7))
    state = await sdk.get_cluster_resource_state(gcs.address)
    assert isinstance(state, sdk.ClusterResourceState)
    assert state == gcs.state
