"""Files that release 0.1.0 wrote, which every later one must open. Never write them again.

That daemon bought three nodes, saw them join, and was killed while asking for two more.
"""

import json
import shutil
from contextlib import closing
from pathlib import Path

from autoscalerd.runtime.journal import Journal
from tests.support.daemon import Daemon, run_cli
from tests.support.scenes import aliyun_file

FORMAT_1 = Path(__file__).with_name("format-1")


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
