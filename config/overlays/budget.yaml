# Prices, a budget and spare capacity. These keys are ours, and `ray up` would refuse them,
# so they live in an overlay that is merged over the cluster file:
#
#   autoscalerd run --config config/process.yaml --config config/overlays/budget.yaml

# For all workers together, those on their way included. Every worker type then needs a price.
max_price_per_hour: 2.5

available_node_types:
  small:
    price_per_hour: 0.1
  large:
    price_per_hour: 0.34
  gpu:
    price_per_hour: 1.2
    join_timeout_s: 600        # replace one that has not joined by then

autoscalerd:
  headroom:
    # Always keep room for two more one-CPU tasks.
    - resources: {CPU: 1}
      count: 2
    # In office hours, keep room for a four-CPU task on a large node as well.
    - resources: {CPU: 4}
      label_selector: {size: large}
      schedule:
        days: [mon-fri]
        from: "08:30"
        to: "18:00"
        time_zone: Europe/Berlin
