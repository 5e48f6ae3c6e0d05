"""One process's part in an MPI job: training, and ending together with the others."""

import logging
import sys
import time
import traceback
from typing import Any, NoReturn

from mpi4py import MPI

from lm.errors import UserError
from lm.loading import Family, find_model
from lm.tables import visible
from lm.text import Dataset, Source
from lm.training.callbacks.history import Diverged
from lm.training.callbacks.signals import Interrupted
from lm.training.mpi.data_parallel import WORLD, ParallelTrainer
from lm.training.mpi.machine import sharing_cores, take_gpu
from lm.training.start import train

GRACE = 2  # seconds that a rank which has failed waits to see whether the others fail too

log = logging.getLogger("lm")


def train_as_rank(size: int, model: Family | str, text: Source | Dataset, **keywords: Any) -> Any:
    """Train as one of `size` ranks. Only rank 0 returns the model, or raises a common error."""
    if size != WORLD.size:
        raise UserError(
            f"{size} processes were started, but MPI joins {WORLD.size}. Start them with the "
            "mpiexec of the MPI library that mpi4py uses"
        )
    channel = WORLD.Dup()  # a communicator of its own, as a failure may leave WORLD in mid-message
    trained, error = None, None
    log.disabled = WORLD.rank > 0
    try:
        trained = _train(model, text, keywords)
    except BaseException as caught:  # whatever it is, the others must not be left waiting
        error = caught
    finally:
        log.disabled = False
    _wait_for_all(channel, error)
    if WORLD.rank > 0:
        return None
    if error:
        raise error
    return trained


def _train(model: Family | str, text: Source | Dataset, keywords: dict[str, Any]) -> Any:
    if find_model(model).counted:
        raise UserError("an ngram is counted by one process; run the command without mpiexec")
    if keywords.get("device") == "cuda":
        take_gpu()
    with sharing_cores():
        return train(model, text, trainer=ParallelTrainer, **keywords)


def _wait_for_all(channel: MPI.Intracomm, error: BaseException | None) -> None:
    """A barrier. A rank that has failed alone aborts the job, or the others would wait for ever."""
    failed = error is not None and not isinstance(error, Diverged | Interrupted)  # all raise these
    arrived, deadline = channel.Ibarrier(), time.monotonic() + GRACE
    while not arrived.Test():
        if error and failed and time.monotonic() > deadline:
            _abort(error)
        time.sleep(0.005)
    rank_0_failed = channel.bcast(failed)
    if error and failed and not rank_0_failed:
        _abort(error)


def _abort(error: BaseException) -> NoReturn:
    if not isinstance(error, UserError | OSError | MemoryError | KeyboardInterrupt):
        traceback.print_exception(error)  # a bug, perhaps in the user's own model
    cause = visible(str(error)) or type(error).__name__
    print(f"lm: rank {WORLD.rank} on {MPI.Get_processor_name()} failed: {cause}", file=sys.stderr)
    sys.stderr.flush()
    time.sleep(0.2)  # for mpiexec to pass the message on, before it kills everything
    WORLD.Abort(1)
    raise error  # never reached, but a type checker without mpi4py cannot know that
