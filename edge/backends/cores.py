"""How much of the processor to use."""

import os

MAX_DEFAULT_THREADS = 4  # the networks are too small to gain from more


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
