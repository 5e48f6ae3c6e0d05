"""Data-parallel training: each rank differentiates some rows of a batch, and all take one step.

If rank r has n_r of the batch's n predictions, and L_r is their mean loss, then

    ∇L = Σ_r (n_r / n) ∇L_r

The weights matter: lines differ in length, so a plain mean over the ranks would be wrong.
Every rank makes the same batches from the same seed, so only gradients cross the network.
"""

import itertools
from typing import Any, TypeVar

import numpy as np
from mpi4py import MPI

import minigrad as mg
from lm.core.files import Arrays
from lm.errors import UserError
from lm.models import Batch, NeuralModel
from lm.models.base import map_state
from lm.training.options import TrainOptions
from lm.training.trainer import Trainer

T = TypeVar("T")

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size


def own_rows(rows: int) -> slice:
    """This rank's rows. Of too few to go round some ranks get none, but never the first."""
    return slice(-(-RANK * rows // SIZE), -(-(RANK + 1) * rows // SIZE))


class ParallelTrainer(Trainer):
    """Every rank makes one, and calls its methods in the same order."""

    leads = RANK == 0

    def __init__(self, model: NeuralModel, options: TrainOptions | None = None) -> None:
        super().__init__(model, options)
        job = (model.name, model.options.to_dict(), options, model.record.get("checksum"))
        if job != self.agree(job):
            raise UserError("its text or its options differ from rank 0's; give all the same")
        model.load_state_dict(self.agree(model.state_dict()))
        self.seed = options.seed if options else 0
        self.tokens = np.zeros(SIZE, np.int64)  # how many each rank has trained on

        # One message holds all there is to add up: a gradient for each parameter, whether it has
        # one, each rank's number of predictions, and the loss.
        self.parameters = self.optimizer.parameters
        sizes = [*(p.size for p in self.parameters), len(self.parameters), SIZE, 1]
        self.message = np.zeros(sum(sizes), np.result_type(*(p.dtype for p in self.parameters)))
        *slots, self.used, self.counts, self.loss = np.split(self.message, np.cumsum(sizes[:-1]))
        self.slots = [slot.reshape(p.shape) for slot, p in zip(slots, self.parameters, strict=True)]

    def gradients(self, batch: Batch) -> mg.Tensor:
        own = batch.rows(own_rows(len(batch.targets)))
        weight = own.size / batch.size
        # Dropout differs between ranks, and a resumed run needs only the step to draw it again.
        mg.seed(self.seed << 96 | max(self.optimizer.steps.values()) << 32 | RANK)
        if own.size:
            self.loss[:] = weight * super().gradients(own).item()
        else:
            self.optimizer.zero_grad()
            self.loss[:], self.state = 0, None
        self.counts[:] = 0
        self.counts[RANK] = own.size
        self._pack(weight)
        self.add_up()
        self._unpack()
        self.tokens += self.counts.astype(np.int64)
        return mg.tensor(self.loss[0], device="cpu")

    def add_up(self) -> None:
        WORLD.Allreduce(MPI.IN_PLACE, self.message)

    def _pack(self, weight: float) -> None:
        self.used[:] = [p.grad is not None for p in self.parameters]
        for p, slot in zip(self.parameters, self.slots, strict=True):
            if p.grad is None:
                slot[...] = 0
            else:  # through the host, so that any MPI will do for a GPU
                np.multiply(p.grad.array if p.device == "cpu" else p.grad.numpy(), weight, out=slot)

    def _unpack(self) -> None:
        for p, slot, used in zip(self.parameters, self.slots, self.used, strict=True):
            if used:  # else it stays None, and the optimizer passes it over as in one process
                p.grad = mg.Tensor(slot) if p.device == "cpu" else mg.tensor(slot, device=p.device)

    @staticmethod
    def agree(value: T) -> T:
        return WORLD.bcast(value)

    def clock(self, seconds: float, stopping: bool) -> tuple[float, bool]:
        both = np.array([seconds * self.leads, stopping], np.float64)
        WORLD.Allreduce(MPI.IN_PLACE, both)
        return float(both[0]), bool(both[1])

    def summary(self, tokens: int) -> dict[str, Any]:
        # A run that was resumed on other ranks counts the work of those that are gone as rank 0's.
        others = self.tokens[1:].tolist()
        return {"tokens_per_rank": [tokens - sum(others), *others]}

    # A checkpoint holds the state of the whole batch, so any number of ranks can resume it.

    def snapshot(self) -> tuple[dict[str, Any], Arrays]:
        own: list[np.ndarray] = []
        map_state(lambda part: own.append(part.numpy()), self.state)
        gathered = WORLD.gather(own)
        if gathered is None:  # only the leader saves
            return {}, {}
        saved, arrays = super().snapshot()
        wholes = map(np.concatenate, zip(*filter(None, gathered), strict=True))
        map_state(lambda name: arrays.update({name: next(wholes)}), saved["state"])
        return saved | {"tokens": self.tokens.tolist()}, arrays

    def restore(self, saved: dict[str, Any], arrays: Arrays) -> None:
        states = {name: a[own_rows(len(a))] for name, a in arrays.items() if name[:6] == "state/"}
        super().restore(saved, arrays | states)
        counts = itertools.chain(saved.get("tokens", []), itertools.repeat(0))
        self.tokens = np.fromiter(counts, np.int64, SIZE)
