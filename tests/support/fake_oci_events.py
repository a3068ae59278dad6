"""The fake OCI's work requests, maintenance events and stream."""

import base64
import json
import time
from collections import deque
from datetime import UTC, datetime

from tests.support.fake_oci_resources import found
from tests.support.fake_vm_cloud import require

STREAM = "ocid1.stream.oc1..preemptions"
PARTITIONS = 2


def stamp(at):
    return f"{datetime.fromtimestamp(at, UTC):%FT%T.000Z}"


class EventActions:
    def __init__(self, **behaviour):
        super().__init__(**behaviour)
        self.reboots_due = {}  # by instance id
        self._maintenance = []
        self._late_failures = deque()
        self._launch_errors = {}  # by instance id, which serves as its work request's too
        self._messages = []  # (time, text); each goes to the next partition

    def fail_late(self, code="InternalError", message="Out of host capacity."):
        self._late_failures.append({"code": code, "message": message})

    def record_launch(self, vm):
        """Whether it will succeed."""
        self._launch_errors[vm.id] = [self._late_failures.popleft()] if self._late_failures else []
        return not self._launch_errors[vm.id]

    def schedule(self, instance_id, action, at):
        event = {"instanceId": instance_id, "instanceAction": action, "timeWindowStart": stamp(at)}
        self._maintenance.append(event | {"lifecycleState": "SCHEDULED"})

    def give_notice(self, instance_id):
        kind = "com.oraclecloud.computeapi.instancepreemptionaction"
        event = {"eventType": kind, "eventTime": stamp(time.time())}
        self.publish_to_stream(json.dumps(event | {"data": {"resourceId": instance_id}}))

    def publish_to_stream(self, text):
        self._messages.append((time.time(), text))

    def list_work_requests(self, call):
        return [
            {"id": i, "operationType": "LaunchInstance", "timeAccepted": stamp(time.time())}
            | {"status": "FAILED" if errors else "SUCCEEDED"}
            for i, errors in self._launch_errors.items()
            if call.query.get("resourceId", i) == i
        ]

    def list_work_request_errors(self, call):
        return self._launch_errors[call.ids[0]]

    def list_instance_maintenance_events(self, call):
        return call.filter(self._maintenance, "lifecycleState")

    def get_stream(self, call):
        found(call.ids == [STREAM])
        return {"partitions": PARTITIONS, "messagesEndpoint": self.url}

    def create_cursor(self, call):
        require(call.body["type"] == "AT_TIME", 400, "InvalidParameter")
        since = datetime.fromisoformat(call.body["time"]).timestamp()
        return {"value": f"{call.body['partition']}/{sum(at < since for at, _ in self._messages)}"}

    def get_messages(self, call):
        partition, first = map(int, call.query["cursor"].split("/"))
        call.reply_headers["opc-next-cursor"] = f"{partition}/{len(self._messages)}"
        return [
            {"value": base64.b64encode(text.encode()).decode()}
            for offset, (_, text) in enumerate(self._messages)
            if offset >= first and offset % PARTITIONS == partition
        ]
