"""The processes that train one model together. Each has a rank, and rank 0 reports and saves."""

import time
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
