# Workers on a vSphere Supervisor, made by the operator from the VMRayCluster of this name.
# Replace the namespace, address and certificate with your own. The token comes from
# SVC_ACCOUNT_TOKEN; with none, the current context of your kubeconfig is used.

cluster_name: training
max_workers: 10
idle_timeout_minutes: 10

provider:
  type: vsphere
  vsphere_config:
    namespace: ray
    api_server: supervisor.example.com
    ca_cert: /etc/autoscalerd/supervisor-ca.crt

auth:
  ssh_user: ray                  # the key is the cluster's own

docker:
  image: rayproject/ray:2.61.0
  container_name: ray_container
  run_options: ["--ulimit nofile=65536:65536"]

head_node_type: head
available_node_types:
  # Each type must be in the VMRayCluster too, with the same name and class.
  head:
    resources: {CPU: 0}          # keeps tasks off the head
    node_config: {vm_class: best-effort-large}
  cpu:
    min_workers: 1
    node_config: {vm_class: best-effort-2xlarge}
  gpu:
    max_workers: 2
    resources: {CPU: 8, GPU: 1}  # a class of your own: the operator's role cannot read its size
    node_config: {vm_class: gpu-medium}

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
