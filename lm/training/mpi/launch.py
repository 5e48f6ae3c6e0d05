"""Training under `mpiexec`: noticing it, and giving each process its GPU before MPI starts."""

import contextlib
import os
import signal
from collections.abc import Iterator
from typing import Any

from lm.errors import UserError
from lm.loading import Family
from lm.text import Dataset, Source
from lm.training.start import train

# What the launchers of MPICH (also Intel's and Microsoft's), Open MPI and Slurm set.
SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
LOCAL_RANKS = ("MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID")
JOIN_SECONDS = 60


def _first_set(names: tuple[str, ...]) -> int:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdigit()), 0)


def launched() -> int:
    """How many processes a launcher started, this one included; 0 if there was no launcher."""
    return _first_set(SIZES)


def take_gpu() -> None:
    """Let CUDA see one GPU: the n-th, for the n-th rank on this machine.

    If CUDA_VISIBLE_DEVICES lists some already, the ranks take those in turn.
    """
    local, listed = _first_set(LOCAL_RANKS), os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = [str(local)] if listed is None else listed.split(",")
    os.environ["CUDA_VISIBLE_DEVICES"] = gpus[local % len(gpus)]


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
    if keywords.get("device") == "cuda":
        take_gpu()
    try:
        with _time_limit(JOIN_SECONDS):
            from lm.training.mpi.job import train_as_rank  # importing mpi4py starts MPI
    except (ImportError, RuntimeError) as error:  # the second if mpi4py finds no MPI library
        raise UserError(
            f"this is one of {size} processes, and training together needs MPI: "
            f'pip install "minigrad-lm[mpi]" ({str(error).splitlines()[0]})'
        ) from None
    return train_as_rank(size, model, text, **keywords)
