# A Ray head, autoscalerd beside it, and Prometheus. They share one network stack, as in a pod.
#
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build
#
# No other machine can reach this head, so the cluster file only observes. To launch workers, add
# compose.workers.yaml.

name: autoscalerd

x-token: &token
  RAY_AUTH_MODE: token
  RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?set it to a long random string}

x-beside-the-head: &beside-the-head
  network_mode: service:ray-head
  depends_on:
    ray-head: {condition: service_started, restart: true}

services:
  ray-head:
    image: docker.io/rayproject/ray:2.61.0
    command: [ray, start, --head, --no-monitor, --port=6379, --block]
    environment:
      <<: *token
      RAY_enable_autoscaler_v2: "1"
    shm_size: 2gb
    ports:
      - 127.0.0.1:44217:44217    # the status page
      - 127.0.0.1:9090:9090      # Prometheus

  autoscalerd:
    <<: *beside-the-head
    build: ..
    image: autoscalerd
    pull_policy: build
    environment:
      <<: *token
      AUTOSCALERD_ADDRESS: 127.0.0.1:6379
      AUTOSCALERD_CONFIG: /etc/autoscalerd/cluster.yaml
    volumes:
      - ${CLUSTER_FILE:-../config/readonly.yaml}:/etc/autoscalerd/cluster.yaml:ro
      - state:/var/lib/autoscalerd
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: on-failure

  prometheus:
    <<: *beside-the-head
    image: docker.io/prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro

volumes:
  state:
