# Workers that are processes on this machine: a way to try autoscalerd with no cloud.
#
#   ray get-auth-token --generate
#   RAY_enable_autoscaler_v2=1 ray start --head --num-cpus=0 --no-monitor
#   autoscalerd run --config config/process.yaml

cluster_name: on-this-machine
max_workers: 6            # of all types together, the head aside
idle_timeout_minutes: 1

provider:
  type: process           # each instance is one `ray start`; no commands or node_config needed

available_node_types:
  small:
    resources: {CPU: 2}
    max_workers: 4
  large:
    resources: {CPU: 8}
    labels:               # what a task's label_selector is matched against
      size: large
    max_workers: 2
  gpu:
    # Ray only counts resources, so this works on a machine with no GPU.
    resources: {CPU: 4, GPU: 1}
    max_workers: 1
    idle_timeout_s: 20    # overrides idle_timeout_minutes for this type
