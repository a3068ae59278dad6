"""Keeps an actor counting, and runs one task beside it once ~/more exists."""

import socket
import time
from pathlib import Path

import ray


@ray.remote(num_cpus=1)
class Counter:
    count = 0

    def add(self):
        self.count += 1
        return self.count


@ray.remote(num_cpus=1)
def where():
    return socket.gethostname()


ray.init("auto")
counter, task, home = Counter.remote(), None, Path.home()
while True:
    (home / "count.new").write_text(str(ray.get(counter.add.remote())))
    (home / "count.new").replace(home / "count")
    if task is None and (home / "more").exists():
        task = where.remote()
    if task and ray.wait([task], timeout=0)[0]:
        (home / "task-ran-on").write_text(ray.get(task))
    time.sleep(0.5)
