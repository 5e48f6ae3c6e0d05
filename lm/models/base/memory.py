"""Refusing a job that is too large for this machine, before it starts to swap."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from lm.errors import UserError

SMALL = 100_000_000  # bytes that any machine has
OWN_GROUPS = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")


def check_memory(needed: float, what: str, advice: str) -> None:
    """Raise a UserError if `what`, which needs so many bytes, exceeds the machine's memory."""
    if needed < SMALL:
        return
    import psutil

    machine = psutil.virtual_memory().total
    total = min([machine, *_group_limits()])
    if needed > total:
        limit = "this machine has" if total == machine else "this container or job is limited to"
        raise UserError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {limit} "
            f"{total / 1e9:,.1f} GB. {advice}"
        )


def _group_limits() -> Iterator[int]:
    """The limits of this process's control group and of those above it, in bytes.

    On Linux, that is how Docker, Kubernetes and Slurm ration memory.
    """
    for line in OWN_GROUPS.read_text("utf-8").splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, file = GROUPS, "memory.max"
        elif "memory" in controllers.split(","):  # cgroup v1
            root, file = GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # hidden from a container, or "max"
                yield int((root / folder / file).read_text("utf-8"))
