#!/usr/bin/env bash
# The first process of a test host, in namespaces of its own: private folders, and sshd.
#
#   host.sh NAME ADDRESS KEYS RAY_ENV WHEELS
set -euo pipefail
name=$1 address=$2 keys=$3 ray_env=$4 wheels=$5
hostname "$name"
mkdir -p "$keys/$name"/{tmp,bin}
for folder in /run /etc/systemd/system; do mount -t tmpfs tmpfs $folder; done
mkdir -p /run/{sshd,systemd/system,home}
mount --bind "$keys/$name" /run/home
sed -E 's|^(root:([^:]*:){4})[^:]*:.*|\1/run/home:/bin/bash|' /etc/passwd > /run/passwd
printf '127.0.0.1 localhost\n%s %s\n' "$address" "$name" > /run/hosts
mount --bind /run/passwd /etc/passwd
mount --bind /run/hosts /etc/hosts

cp "$(dirname "$0")/systemctl" /run/home/bin/
printf '#!/bin/sh\nexec "$@"\n' > /run/home/bin/sudo
chmod +x /run/home/bin/*
echo '. ~/.bashrc' > /run/home/.bash_profile
cat > /run/home/.bashrc <<END
export PATH=/run/home/bin:$ray_env/bin:/usr/bin:/bin RAY_TMPDIR=/run/home/tmp
export RAY_USAGE_STATS_ENABLED=0 RAY_gcs_rpc_server_reconnect_timeout_s=15
export PIP_NO_INDEX=1 PIP_FIND_LINKS=$wheels
export UV_OFFLINE=1 UV_FIND_LINKS=$wheels
END
/usr/sbin/sshd -D -f /dev/null -E /run/home/sshd.log -h "$keys/key" -o PidFile=none \
    -o AuthorizedKeysFile="$keys/key.pub" -o StrictModes=no -o ListenAddress="$address" &
wait
