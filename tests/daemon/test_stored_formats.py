"""Files that release 0.1.0 wrote, which every later one must open. Never write them again.

That daemon launched three nodes, saw them join, and was killed while asking for two more.
"""

import asyncio
import json
import shutil
from contextlib import closing
from pathlib import Path

from autoscalerd.disruption.move_store import MoveStore
from autoscalerd.model import tags as tag
from autoscalerd.model.policy import NodeType
from autoscalerd.runtime.journal import Journal
from autoscalerd.simulation.gcs import SimulatedGcs
from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import aliyun_file
from tests.support.worlds import CheckedWorld, kind, virtual

FORMAT_1 = Path(__file__).with_name("format-1")
TOKEN = "3e33708ee6c7446c6027290c50f65a5d"
FORMAT_2 = Path(__file__).with_name("format-2")  # of a daemon that was draining a node


def test_a_first_format_journal_gives_its_launch_in_flight(tmp_path):
    with closing(Journal(Path(shutil.copy(FORMAT_1 / "journal.sqlite", tmp_path)))) as journal:
        (unanswered,) = (intent for intent in journal.open_intents() if not intent.instance_ids)
    assert (unanswered.node_type, unanswered.count) == ("cpu", 2)
    assert unanswered.tags["ray-launch-request"] == unanswered.token


def test_a_daemon_starts_on_a_first_format_journal_and_shows_its_history(tmp_path, gcs, cloud):
    (tmp_path / "state").mkdir()
    shutil.copy(FORMAT_1 / "journal.sqlite", tmp_path / "state")
    with Daemon(tmp_path, gcs.address, aliyun_file(cloud)) as daemon:
        events = daemon.wait_until_ready().events("launch", "join")
    assert [(e["kind"], e["count"]) for e in events] == [("launch", 3), *[("join", 1)] * 3]
    assert "corrupt" not in daemon.log()


def test_a_first_format_recording_is_planned_again():
    result = run_cli("plan", "--record", FORMAT_1, "--format", "json")
    again = json.loads(result.stdout)
    assert again["launch"] == {"cpu": 2}
    assert [(unmet["demand"], unmet["count"]) for unmet in again["unmet"]] == [("request/1", 1)]


def test_a_second_format_journal_gives_what_each_node_was_launched_as(tmp_path):
    with closing(Journal(Path(shutil.copy(FORMAT_2 / "journal.sqlite", tmp_path)))) as journal:
        (stored,) = json.loads((FORMAT_2 / "gcs-keys.json").read_text()).keys() - {"lease/1"}
        replacement = journal.find_intent(TOKEN)
        kinds = [event.kind for event in journal.events(None, 100)]
    assert replacement.token.endswith(stored.removeprefix("moves/"))
    assert (replacement.offering.price_per_hour, "move" in kinds) == (0.25, True)


@virtual
async def test_a_stored_move_is_read_and_a_long_lease_is_waited_out():
    async with CheckedWorld({"cpu": kind(CPU=1)}, seed="another journal") as world:
        keys = json.loads((FORMAT_2 / "gcs-keys.json").read_text())
        world.head.store.update((key, value.encode()) for key, value in keys.items())
        await (gcs := SimulatedGcs(world.head)).connect()
        await (store := MoveStore(gcs)).load()
        (move,) = store.moves.values()
        assert (move.node_ids, move.at_once, len(move.replacements)) == (("i-000001",), True, 1)
        daemon = world.start_daemon()
        assert await world.until(lambda: daemon.reconciler.may_act, 40) > 32


@virtual
async def test_first_format_tags_and_lease_are_taken_over():
    async with CheckedWorld({"cpu": kind(0.5, CPU=1)}, reuse=True) as world:
        world.head.store["lease/1"] = (
            b'{"holder": "a", "journal": "b", "beat": 7, "released": true, "quiet": true,'
            b' "format": 1}'
        )
        owner = f"v=1/cluster={world.head.cluster_id}"
        named = {tag.CLUSTER_NAME: "sim", tag.NODE_KIND: "worker", tag.NODE_TYPE: "cpu"}
        running, stopped = (
            world.cloud.create(NodeType("cpu", {"CPU": 10_000}), named | {tag.OWNER: value})
            for value in (f"{owner}/adopted=0a1b2c3d", f"{owner}/stopped={int(world.clock.wall())}")
        )
        world.cloud.stop(stopped)
        await asyncio.sleep(61)
        daemon = world.start_daemon()
        await world.until(lambda: daemon.reconciler.may_act, 2)
        await asyncio.sleep(10)
        assert world.stages() == {"running": 1, "stopped": 1}
        assert (world.node(running).price_per_hour, world.node(running).outdated) == (0.5, False)
        assert running.instance.tags[tag.OWNER].startswith(f"{owner}/adopted=0a1b2c3d/config=")


def test_a_second_format_recording_is_planned_again_with_its_file_of_node_types():
    """Zone a is backed off, and the idle node is one that the work does not run on."""
    again = json.loads(run_cli("plan", "--record", FORMAT_2, "--format", "json").stdout)
    (row,) = again["offerings"]
    assert (row["instance_type"], row["zone"], row["market"], row["count"]) == (
        "m2",
        "b",
        "spot",
        1,
    )
    assert [(r["instance_id"], r["reason"]) for r in again["terminate"]] == [
        ("i-held", "group_deadline")
    ]
