"""The processes that train one model together. Each has a rank, and rank 0 reports and saves."""

import contextlib
import os
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


class ProcessGroup:
    """A group of one process, in which there is nothing to send. mpi/ has the group of many."""

    rank, size = 0, 1

    def broadcast(self, value: T) -> T:
        """Rank 0's value. Every rank must make the call."""
        return value

    def all_gather(self, value: T) -> list[T]:
        """The values of all the ranks, in order. Every rank must make the call."""
        return [value]

    def clock(self) -> float:
        """Rank 0's time, so that all ranks choose the same learning rate and the same last step."""
        return self.broadcast(time.perf_counter())

    def own_rows(self, rows: int) -> slice:
        """This rank's rows of a batch. Of too few, some ranks get none, but never rank 0."""
        return slice(-(-self.rank * rows // self.size), -(-(self.rank + 1) * rows // self.size))


def under_open_mpi() -> bool:
    return "OMPI_COMM_WORLD_SIZE" in os.environ


def outlasting_launcher(write: Callable[[], None]) -> None:
    """Call `write` so that it finishes even if the launcher kills this process meanwhile.

    Open MPI follows SIGTERM with SIGKILL after a quarter of a second, and no option delays that.
    So the file is written by a child that has left the process group to which they are sent.
    """
    if under_open_mpi():
        # Python warns against forking with threads, but the child needs none of their locks.
        quiet = warnings.catch_warnings(action="ignore", category=DeprecationWarning)
        with quiet, contextlib.suppress(OSError):
            if (child := os.fork()) == 0:
                try:
                    write()
                    os._exit(0)
                finally:
                    os._exit(1)
            with contextlib.suppress(OSError):  # it may be done already
                os.setpgid(child, child)
            if os.waitpid(child, 0)[1] == 0:
                return
    write()  # if the child failed, this meets the same error and raises it
