"""A Ray cluster and a cloud on virtual time, around the real loop, fleet and planner."""
