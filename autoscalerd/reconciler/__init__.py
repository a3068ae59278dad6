"""The loop: observe, plan, act, report."""
