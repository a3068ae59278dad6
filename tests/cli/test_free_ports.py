import socket
import subprocess
import sys

from autoscalerd.demo.head import free_port


def test_a_port_that_is_yet_to_be_bound_is_not_given_to_another_process():
    port = free_port()
    script = f"from autoscalerd.demo.head import claim_port; claim_port({port})"
    other = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "Address already in use" in other.stderr
    with socket.create_server(("127.0.0.1", port)) as server:
        assert server.getsockname()[1] == port
