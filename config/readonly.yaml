# Status and metrics for a cluster that was started by hand. No node is launched or removed.
#
#   autoscalerd run --config config/readonly.yaml --address HEAD:6379

cluster_name: hand-started    # optional

provider:
  type: readonly
