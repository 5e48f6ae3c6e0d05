"""Training under `mpiexec`: noticing it, and starting the right MPI library."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Any

from lm.errors import UserError
from lm.loading import Family
from lm.text import Dataset, Source
from lm.training.processes import under_open_mpi
from lm.training.start import train

# What the launchers of MPICH (also Intel's and Microsoft's), Open MPI and Slurm set.
SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
JOIN_SECONDS = 60


def launched() -> int:
    """How many processes a launcher started, this one included; 0 if there was no launcher."""
    return next((int(os.environ[name]) for name in SIZES if os.environ.get(name, "").isdigit()), 0)


@contextlib.contextmanager
def _time_limit(seconds: int) -> Iterator[None]:
    """MPI waits for ever for a rank that has died before joining. An alarm ends the job."""
    if not hasattr(signal, "alarm"):  # Windows
        yield
        return
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def train_together(model: Family | str, text: Source | Dataset = None, **keywords: Any) -> Any:
    """`lm.train`, with every batch shared among the processes that `mpiexec` started.

    Each of them makes the same call. Rank 0 gets the model, and the others None.
    """
    size = launched()
    if size <= 1:
        trained = train(model, text, **keywords)
        trained.record["tokens_per_rank"] = [trained.record["tokens"]]
        return trained
    _start_mpi(size)
    from lm.training.mpi.job import train_as_rank  # it needs MPI as it is imported

    return train_as_rank(size, model, text, **keywords)


def _start_mpi(size: int) -> None:
    """Load the MPI library that goes with the launcher, and join the other ranks."""
    other_library = UserError(
        "these processes were started through PMIx, as by Open MPI, but mpi4py has no library to "
        "match. Set MPI4PY_LIBMPI to the launcher's libmpi, or use the mpiexec beside this Python"
    )
    is_pmix = "PMIX_RANK" in os.environ
    if is_pmix:
        # mpi4py would take the MPICH of the extra, which can't speak PMIx. Have it try the folder
        # that Open MPI 5 names, then the system's Open MPI, then ("") any MPI of the system's.
        places = [os.environ.get("OMPI_LIBDIR_LOC"), "libmpi.so.40", ""]
        os.environ.setdefault("MPI4PY_LIBMPI", os.pathsep.join(p for p in places if p is not None))
    try:
        import mpi4py

        mpi4py.rc(initialize=False, finalize=True)  # the wrong library would abort as it starts
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if mpi4py finds no library
        if is_pmix and isinstance(error, RuntimeError):
            raise other_library from None
        raise UserError(
            f"this is one of {size} processes, and training together needs MPI: "
            f'pip install "minigrad-lm[mpi]" ({str(error).splitlines()[0]})'
        ) from None
    if under_open_mpi() and MPI.get_vendor()[0] != "Open MPI":
        raise other_library
    if not MPI.Is_initialized():
        with _time_limit(JOIN_SECONDS):
            MPI.Init_thread()
