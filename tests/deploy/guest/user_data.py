"""Prints the user data of a worker whose commands only record that they ran."""

import sys
import tempfile

from autoscalerd.config.loader import load_document
from autoscalerd.model.policy import TypeFacts
from autoscalerd.providers.registry import find_file_rules
from autoscalerd.setup.cloud_init import CloudInitSetup
from autoscalerd.setup.protocol import Head

with tempfile.NamedTemporaryFile("w") as mounted:
    print("mounted", file=mounted, flush=True)
    settings = load_document(
        {
            "cluster_name": "lab",
            "provider": {"type": "process"},
            "auth": {"ssh_user": "ray"},
            "available_node_types": {"cpu": {"resources": {"CPU": 2}}},
            "file_mounts": {"~/notes": mounted.name},
            "setup_commands": ["whoami >> ~/set-ups"],
            "worker_start_ray_commands": ["echo $RAY_CLOUD_INSTANCE_ID $RAY_HEAD_IP >> ~/starts"],
        },
        find_file_rules,
    ).settings
    setup = CloudInitSetup(settings, Head("192.0.2.10", 6379), "the-token")
    sys.stdout.write(setup.user_data(settings.available_node_types["cpu"], TypeFacts()))
