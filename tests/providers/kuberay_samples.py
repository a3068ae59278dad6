"""Compares our node types with what pods will report, over a folder of KubeRay's manifests.

python -m tests.providers.kuberay_samples KUBERAY/ray-operator/config/samples
"""

import sys
from collections import Counter
from pathlib import Path

import yaml

from autoscalerd.model.problems import ConfigError
from tests.support.kube_ray import cluster_of
from tests.support.kube_raylet import compare_hosts


def clusters_in(folder):
    for path in sorted(folder.rglob("*.yaml")):
        for document in filter(None, yaml.safe_load_all(path.read_text())):
            if cluster := cluster_of(document):
                cluster["spec"]["enableInTreeAutoscaling"] = True
                yield path.relative_to(folder), cluster


def main(folder):
    counts = Counter()
    for path, cluster in clusters_in(folder):
        counts["clusters"] += 1
        try:
            for host, ours, rays in compare_hosts(cluster):
                counts["hosts"] += 1
                if ours != rays:
                    counts["different"] += 1
                    print(f"{path} {host}\n  we expect   {ours}\n  Ray reports {rays}")
        except ConfigError as error:
            counts["refused"] += 1
            print(f"{path} is refused: {error}")
    print(dict(counts))
    return 1 if counts["different"] or not counts["hosts"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
