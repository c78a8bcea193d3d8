"""How many threads the runtime uses."""

import os


def thread_count() -> int:
    """`OMP_NUM_THREADS`, which torch follows too and Spark and Ray set for a worker; or else one for each core."""
    given = os.environ.get("OMP_NUM_THREADS", "")
    if given.isdecimal() and int(given):
        return int(given)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
