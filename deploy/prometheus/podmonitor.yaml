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
    - path: /metrics
      interval: 15s
      relabelings:
        # KubeRay adds the sidecar under this name, and declares no port for it.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: autoscaler
        # Ray's own sidecar has that name too. Change this if your image has another name.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_image]
          regex: .*autoscalerd.*
        - sourceLabels: [__meta_kubernetes_pod_ip]
          targetLabel: __address__
          replacement: $1:44217
        - targetLabel: job
          replacement: autoscalerd
        # Ray's own dashboards filter on this label.
        - sourceLabels: [__meta_kubernetes_pod_label_ray_io_cluster]
          targetLabel: ray_io_cluster
