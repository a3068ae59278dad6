# A RayCluster with autoscalerd in place of Ray's autoscaler sidecar. It needs KubeRay 1.7 or later.
# KubeRay makes the sidecar's service account and role, and they are all that autoscalerd needs.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: demo
  annotations:
    # The hourly price of one pod of each group. Without it, groups are weighed by their resources.
    autoscalerd/prices: '{"small": 0.10, "large": 0.34, "gpu": 1.21}'
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}     # Ray 2.61 needs a token. KubeRay makes one, and gives it to us too
  enableInTreeAutoscaling: true  # keeps Ray's own autoscaler off, and the choice of pods with us
  autoscalerOptions:
    # Leave `version` out. With v2, KubeRay never restarts the head's containers, this one included.
    idleTimeoutSeconds: 60
    image: autoscalerd           # build the Dockerfile, push it, and put its full name here
    imagePullPolicy: IfNotPresent
    command: [autoscalerd]
    args:
      - run
      - --provider=kuberay
      - --address=127.0.0.1:6379
      - --listen=0.0.0.0:44217
      - --state-dir=/var/lib/autoscalerd
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: 500m, memory: 512Mi}
    securityContext:
      runAsNonRoot: true
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities: {drop: [ALL]}
      seccompProfile: {type: RuntimeDefault}
    volumeMounts:
      - {name: autoscalerd-state, mountPath: /var/lib/autoscalerd}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"              # keeps tasks off the head
    template:
      spec:
        containers:
          - name: ray-head
            image: rayproject/ray:2.61.0
            env:
              - {name: RAY_enable_autoscaler_v2, value: "1"}
            resources:
              limits: {cpu: "2", memory: 4Gi}
            ports:
              - {name: gcs-server, containerPort: 6379}
              - {name: dashboard, containerPort: 8265}
              - {name: client, containerPort: 10001}
        volumes:
          - {name: autoscalerd-state, emptyDir: {}}
  workerGroupSpecs:
    - groupName: small
      minReplicas: 0
      maxReplicas: 10
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              resources:
                limits: {cpu: "2", memory: 8Gi}
    - groupName: large
      minReplicas: 0
      maxReplicas: 10
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0
              resources:
                limits: {cpu: "8", memory: 32Gi}
    - groupName: gpu
      minReplicas: 0
      maxReplicas: 4
      idleTimeoutSeconds: 300
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray-worker
              image: rayproject/ray:2.61.0-gpu
              resources:
                limits: {cpu: "8", memory: 32Gi, nvidia.com/gpu: "1"}
