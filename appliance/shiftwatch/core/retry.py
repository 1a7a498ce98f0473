"""Exponential backoff with jitter, for loops that reconnect or restart something."""

import random

MIN_JITTER_FACTOR = 0.6


class Backoff:
    """Yields delays that double from `initial_delay_s` up to `max_delay_s`."""

    def __init__(self, initial_delay_s: float, max_delay_s: float) -> None:
        self.max_delay_s = max_delay_s
        self._initial_delay_s = initial_delay_s
        self._delay_s = initial_delay_s

    def next_delay_s(self) -> float:
        """Returns the delay before the next attempt, and doubles the following one.

        The delay is scaled by a random factor from MIN_JITTER_FACTOR to 1, so that clients that
        failed together do not retry together.
        """
        delay_s = min(self._delay_s, self.max_delay_s)
        self._delay_s = 2 * delay_s
        return delay_s * random.uniform(MIN_JITTER_FACTOR, 1)

    def reset(self) -> None:
        """Call after a success."""
        self._delay_s = self._initial_delay_s
