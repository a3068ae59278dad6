"""The demo's Ray job. Run as a script, with the head's address."""

import os
import subprocess
import sys
import time

import ray


def say(text: str) -> None:
    print(text, file=sys.__stdout__, flush=True)


def node() -> str:
    return f"{os.environ['RAY_NODE_TYPE_NAME']} {os.environ['RAY_CLOUD_INSTANCE_ID']}"


def work() -> str:
    time.sleep(2)
    return node()


class Model:
    def where(self) -> str:
        return node()


def await_workers(count: int) -> None:
    while sum(found["Alive"] for found in ray.nodes()) != count + 1:
        time.sleep(0.2)


def main(address: str) -> None:
    sys.stdout = sys.stderr  # Ray prints its own warnings there
    ray.init(address, _node_ip_address=address.rpartition(":")[0], log_to_driver=False)

    say("Submitting 4 tasks of 2 CPUs. One large node costs less than four small ones.")
    task = ray.remote(num_cpus=2)(work)
    say(f"The tasks ran on {', '.join(sorted(set(ray.get([task.remote() for _ in range(4)]))))}.")

    say("Starting an actor with the label selector accelerator=t4.")
    model = ray.remote(num_cpus=1, num_gpus=1, label_selector={"accelerator": "t4"})(Model)
    actor = model.remote()
    say(f"The actor runs on {(home := ray.get(actor.where.remote()))}.")
    await_workers(1)

    drain = ["autoscalerd", "drain", home.split()[1]]
    say(f"Running `{' '.join(drain)}`. The node stays for as long as the actor does.")
    command = [sys.executable, "-m", *drain, "--address", address]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    await_workers(2)
    successor = model.remote()
    new, old = ray.get([successor.where.remote(), actor.where.remote()])
    say(f"A new actor runs on {new}, and the old one still answers on {old}. Ending both.")
    ray.kill(actor)
    ray.kill(successor)
    await_workers(0)

    say("Creating a STRICT_SPREAD placement group of 2 bundles, which may not share a node.")
    group = ray.util.placement_group([{"CPU": 1}] * 2, strategy="STRICT_SPREAD")
    while not group.wait(1):
        pass
    say("The group was placed. Removing it, so that nothing is left to run.")
    ray.util.remove_placement_group(group)


if __name__ == "__main__":
    main(sys.argv[1])
