#!/usr/bin/env bash
# Builds a small Debian with systemd, cloud-init and the daemon. Needs root and debootstrap.
#
#   build.sh FOLDER WHEELS        (the wheels must be for Python 3.11)
set -euo pipefail
root=$1/root
packages=systemd,systemd-sysv,udev,dbus,cloud-init,linux-image-cloud-amd64,python3-venv,sudo,procps
packages+=,python3-cffi-backend    # needed through a virtual package, which debootstrap misses
if [ ! -e "$root/vmlinuz" ]; then
    mkdir -p "$root"
    debootstrap --variant=minbase --include=$packages bookworm "$root"
fi
rm -rf "$root/wheels" "$root"/var/cache/apt/archives/*.deb
cp -r "$2" "$root/wheels"
chroot "$root" env -i PATH=/usr/sbin:/usr/bin bash -eu <<'END'
id ray >/dev/null 2>&1 || useradd --create-home --shell /bin/bash ray
echo 'ray ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/ray
printf '127.0.0.1 localhost guest\n' > /etc/hosts
[ -d /home/ray/env ] || python3 -m venv /home/ray/env
/home/ray/env/bin/pip uninstall --quiet --yes autoscalerd
/home/ray/env/bin/pip install --quiet --no-index --find-links /wheels autoscalerd
END
rm -rf "$root/wheels"
