# For the Prometheus Operator: scrapes autoscalerd in the head pods of this namespace.
# Add the labels that your Prometheus's podMonitorSelector asks for.

apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: autoscalerd
spec:
  selector:
    matchLabels:
      ray.io/node-type: head
  podMetricsEndpoints:
    - port: as-metrics    # the head's container declares it: see ../kuberay/raycluster.yaml
      interval: 15s
      relabelings:
        # The alert AutoscalerdDown looks for this name.
        - targetLabel: job
          replacement: autoscalerd
        # Ray's own dashboards filter on this label.
        - sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster]
          targetLabel: ray_io_cluster
