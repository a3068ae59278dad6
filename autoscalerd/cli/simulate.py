"""`autoscalerd simulate`: what a workload would cost under one config, or several."""


def command() -> None:
    """Run a workload on virtual time, and compare what configs would cost."""
    raise NotImplementedError
