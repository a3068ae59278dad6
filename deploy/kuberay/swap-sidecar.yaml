# A merge patch that puts autoscalerd in place of Ray's autoscaler sidecar. It needs KubeRay 1.7 or
# later, and leaves the pod templates alone:
#   kubectl patch raycluster NAME --type=merge --patch-file=swap-sidecar.yaml
spec:
  enableInTreeAutoscaling: true
  autoscalerOptions:
    image: autoscalerd           # build the Dockerfile, push it, and put its full name here
    command: [autoscalerd]
    args:
      - run
      - --provider=kuberay
      - --address=127.0.0.1:6379
      - --listen=0.0.0.0:44217
      - --state-dir=/tmp/ray/autoscalerd  # on the volume that KubeRay gives to every sidecar
