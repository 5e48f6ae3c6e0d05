"""What each rank takes of its machine: a share of the cores, and a GPU."""

import contextlib
import logging
import os
from collections.abc import Iterator

from mpi4py import MPI

import minigrad as mg
from lm.errors import UserError
from lm.training.processes import under_open_mpi

NEIGHBOURS = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)  # the ranks on this machine

log = logging.getLogger("lm")


def take_gpu() -> None:
    """The n-th rank on a machine takes its n-th GPU. If there are too few, they go round again."""
    try:
        mg.choose_gpu(NEIGHBOURS.rank)
        mg.set_device("cuda")
    except mg.DeviceError as error:
        raise UserError(str(error)) from None


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """A block with no more threads than this rank's share of the cores that it may run on."""
    own = _affinity(0)
    affinities = NEIGHBOURS.allgather(own)
    cores, ranks = mg.get_num_cores(), sum(1 for theirs in affinities if theirs & own)
    if ranks > cores:
        log.warning("%s ranks share %s cores, which is slower than fewer", ranks, cores)
    if under_open_mpi() and mg.get_device() == "cpu":  # it binds ranks without being asked
        used, given = len(set().union(*affinities)), len(_affinity(os.getppid()))
        if 2 * used <= given:
            log.warning("the ranks use %s of %s cores; give mpirun --bind-to none", used, given)
    threads = mg.get_num_threads()
    mg.set_num_threads(min(threads, max(cores // ranks, 1)))
    try:
        yield
    finally:
        mg.set_num_threads(threads)


def _affinity(process: int) -> set[int]:
    """The cores that a process may run on. Process 0 is this one."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(process)
    return set(range(os.cpu_count() or 1))
