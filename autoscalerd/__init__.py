"""An autoscaler for Ray. Only `autoscalerd.sdk` and `autoscalerd.providers` are public."""

__version__ = "0.2.0"
