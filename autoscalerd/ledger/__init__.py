"""What the cluster cost, who spent it, and what work it ran. Nothing that scales depends on it."""
