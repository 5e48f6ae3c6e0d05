"""How many threads do the arithmetic."""

import contextlib
import functools
import math
import operator
import os
from pathlib import Path

MOST = 1024
QUOTA = Path("/sys/fs/cgroup/cpu.max")  # how a container is given a part of a larger machine

_chosen = 0


def get_num_threads() -> int:
    """By default, one for each core that we may use, up to the variable OMP_NUM_THREADS."""
    return _chosen or _default()


def set_num_threads(count: int) -> None:
    """Use so many threads, in generated code and in NumPy's matrix products."""
    from threadpoolctl import threadpool_limits

    global _chosen
    if not 1 <= operator.index(count) <= MOST:
        raise ValueError(f"the number of threads must be from 1 to {MOST}, not {count}")
    threadpool_limits(count, user_api="blas")
    _chosen = count


def get_num_cores() -> int:
    """How many cores we may use, by this process's affinity and its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = [cores or 1]
    with contextlib.suppress(OSError, ValueError):  # with no quota, the file says "max"
        quota, period = map(int, QUOTA.read_text().split())
        limits.append(math.ceil(quota / period))
    return min(limits)


@functools.cache
def _default() -> int:
    limits = [get_num_cores(), MOST]
    with contextlib.suppress(ValueError):  # BLAS, which obeys it too, ignores what is no number
        limits.append(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]))
    return min(limit for limit in limits if limit > 0)
