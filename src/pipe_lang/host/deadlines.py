"""Deadlines: moments on the monotonic clock, where None is never."""

import time

# Python delivers a stop only between two waits, so long waits go in slices.
WAIT_SLICE_SECONDS = 0.2
# A socket takes no timeout much longer.
_LONGEST_SECONDS = 1e9


def deadline_in(seconds: float | None) -> float | None:
    return None if seconds is None else time.monotonic() + min(seconds, _LONGEST_SECONDS)


def seconds_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(0.0, deadline - time.monotonic())


def wait_slice(deadline: float | None) -> float:
    """How long to wait next. Raises TimeoutError once `deadline` has passed."""
    if (left := seconds_until(deadline)) == 0:
        raise TimeoutError
    return min(left or WAIT_SLICE_SECONDS, WAIT_SLICE_SECONDS)
