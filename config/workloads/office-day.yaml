# A small team's Monday, sized for the example cluster. What do a budget and headroom change?
#
#   autoscalerd simulate config/workloads/office-day.yaml \
#     --config config/process.yaml --compare config/overlays/budget.yaml

version: 1
length: 24h
boot: [50s, 90s]               # from the launch call until the node is in Ray

node_types:                    # in place of a cloud's price list; the cluster file's values win
  small: {price_per_hour: 0.1}
  large: {price_per_hour: 0.34}
  gpu: {price_per_hour: 1.2, boot: [3m, 4m]}

jobs:
  nightly-etl:
    resources: {CPU: 1}
    count: 60
    duration: [10m, 25m]
    at: 2h
  hourly-report:
    resources: {CPU: 2}
    count: 3
    duration: 4m
    every: 1h
  notebooks:
    resources: {CPU: 1}
    duration: [1m, 12m]
    at: 8h
    until: 17h
    per_hour: 25               # at random moments
  fine-tuning:
    resources: {CPU: 4, GPU: 1}
    duration: [30m, 50m]
    at: 10h
    until: 16h
    every: 2h
