#!/usr/bin/env bash
# Gathers all that an install needs, for machines with no network.
#
#   wheels.sh PYTHON FOLDER
set -euo pipefail
root=$(realpath "$(dirname "$0")/../..")
rm -f "$2"/autoscalerd-*.whl
"$1" -m pip wheel --quiet --constraint "$root/constraints.txt" --wheel-dir "$2" "$root[aws]" uv
