"""Times functions of several engines in one process."""

import statistics
import time
import timeit


def let_threads_sleep():
    """Idle threads spin for a while, which would slow the next engine."""
    time.sleep(0.03)


def seconds(function, arguments, burst=0.01, bursts=5):
    """For one call: the median over bursts of about that many seconds."""
    timer = timeit.Timer(lambda: function(*arguments))
    calls = max(1, int(burst / min(timer.repeat(3, 1))))
    return statistics.median(timer.repeat(bursts, calls)) / calls
