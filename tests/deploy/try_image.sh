#!/usr/bin/env bash
# Builds the Dockerfile without a Docker engine or an image registry, then runs the image as its
# own user on a read-only root. Needs root, buildah, debootstrap, jq and iproute2.
#
#   tests/deploy/try_image.sh [ROOTFS]
#
# ROOTFS is an earlier debootstrap with the packages below, and saves some minutes.
set -euo pipefail

if [ "${1:-}" = --inside ]; then    # namespaces of our own: mounts and processes end with us
  root=$2 config=$3
  field() { jq -r ".Docker.config | $1" "$config"; }
  mapfile -t variables < <(field '.Env[]')
  mapfile -t start < <(field '.Entrypoint[], .Cmd[]')
  mapfile -t health_check < <(field '.Healthcheck.Test[1:][]')
  user=$(field .User)
  in_image() { chroot --userspec "$user" "$root" /usr/bin/env -i "${variables[@]}" "$@"; }
  fail() { echo "FAILED: $1" >&2; exit 1; }

  ip link set lo up
  mount --bind "$root" "$root"
  for volume in $(field '.Volumes | keys[]'); do mount --bind "$root$volume" "$root$volume"; done
  mount -t proc proc "$root/proc"
  mount --rbind /dev "$root/dev"
  mount -o remount,bind,ro "$root"

  [ "$(in_image id -u)" != 0 ] || fail "it runs as root"
  ! in_image touch /tmp/probe 2>/dev/null || fail "the root is writable"
  ! in_image python3 -c 'import ray' 2>/dev/null || fail "Ray is inside"
  in_image python3 -c 'import aiobotocore, asyncssh, cryptography, highspy'
  ! in_image "${health_check[@]}" 2>/dev/null || fail "it is healthy with no daemon"

  # No head answers on this network, and the daemon must wait for one.
  chroot --userspec "$user" "$root" /usr/bin/env -i "${variables[@]}" "${start[@]}" &
  daemon=$!
  for _ in $(seq 30); do in_image "${health_check[@]}" 2>/dev/null && break; sleep 1; done
  in_image "${health_check[@]}" || fail "it never became healthy"
  in_image autoscalerd explain
  in_image python3 -c 'import urllib.request as r; r.urlopen("http://127.0.0.1:44217/page/main.js")'
  kill "$daemon"
  wait "$daemon" || fail "SIGTERM did not end it cleanly"
  echo "The image works. /opt/autoscalerd takes $(du -sh "$root/opt/autoscalerd" | cut -f1)."
  exit
fi

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
buildah() { command buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

rootfs=${1:-$work/rootfs}
[ $# -gt 0 ] || debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm "$rootfs"
base=$(buildah from scratch)
buildah add --quiet "$base" "$rootfs" /
buildah commit --quiet --rm "$base" localhost/base

# This machine's certificates are lent to the build, for a package mirror that needs them.
buildah build --isolation chroot --format docker --pull-never --build-arg BASE=localhost/base \
  --volume /etc/ssl/certs:/etc/ssl/certs:ro --tag localhost/autoscalerd "$(dirname "$0")/../.."
buildah inspect --type image localhost/autoscalerd > "$work/config.json"
root=$(buildah mount "$(buildah from --pull-never localhost/autoscalerd)")
unshare --mount --net --pid --fork --kill-child "$0" --inside "$root" "$work/config.json"
