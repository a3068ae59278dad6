"""`autoscalerd demo`."""


def command() -> None:
    """Scale a real Ray cluster on this machine, and show why each node comes and goes."""
    from autoscalerd.demo.show import run_demo

    run_demo()
