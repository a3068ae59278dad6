# A fixed list of hosts, reached over SSH. Scaling starts and stops Ray on them.

cluster_name: lab

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12, 192.0.2.13]

# Both default to the number of worker_ips, which keeps every host in the cluster.
min_workers: 1
max_workers: 3
idle_timeout_minutes: 10

# What each host has, so that waiting work can tell how many to add.
available_node_types:
  local.cluster.node:
    resources: {CPU: 16}

auth:
  ssh_user: ray
  ssh_private_key: ~/.ssh/id_ed25519

# Each item runs in a login shell of its own.
setup_commands:
  - test -d ~/venv || python3 -m venv ~/venv
  - ~/venv/bin/pip install 'ray[default]==2.61.0'    # the same version as the head's
worker_start_ray_commands:
  - ~/venv/bin/ray stop
  - ~/venv/bin/ray start --address=$RAY_HEAD_IP:6379
