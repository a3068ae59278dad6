"""Time, handed in so that it can be simulated. Waits go through the running event loop."""

import time

# Unlike the plain monotonic clock, this one runs on while the machine is suspended.
_STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def now(self) -> float:
        """Seconds that never jump. Every deadline uses these."""
        return time.clock_gettime(_STEADY_CLOCK)

    def wall(self) -> float:
        """Unix seconds, for people and for what outlives the process."""
        return time.time()

    def to_wall(self, moment: float) -> float:
        return self.wall() + moment - self.now()
