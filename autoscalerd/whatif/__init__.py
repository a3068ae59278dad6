"""What a workload would cost under a config: `autoscalerd simulate`."""
