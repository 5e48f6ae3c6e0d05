"""Data-parallel training: each rank differentiates some rows of a batch, and all take one step.

If rank r has n_r of the batch's n predictions, and L_r is their mean loss, then

    ∇L = Σ_r (n_r / n) ∇L_r

The weights matter: lines differ in length, so a plain mean over the ranks would be wrong.
Every rank makes the same batches from the same seed, so only gradients cross the network.
"""

import numpy as np
from mpi4py import MPI

import minigrad as mg
from lm.errors import UserError
from lm.models.base import Batch, NeuralModel, State, map_state
from lm.models.base.batch import Inputs
from lm.training.loop import Trainer
from lm.training.processes import ProcessGroup, T
from lm.training.settings import TrainOptions

WORLD = MPI.COMM_WORLD


class MPIGroup(ProcessGroup):
    rank, size = WORLD.rank, WORLD.size

    def broadcast(self, value: T) -> T:
        return WORLD.bcast(value)

    def all_gather(self, value: T) -> list[T]:
        return WORLD.allgather(value)


class ParallelTrainer(Trainer):
    """Every rank makes one, and gives it the same batches."""

    group = MPIGroup()

    def __init__(self, model: NeuralModel, options: TrainOptions | None = None) -> None:
        super().__init__(model, options)
        job = (model.name, model.options.to_dict(), options, model.record.get("checksum"))
        if job != self.group.broadcast(job):
            raise UserError("its text or its options differ from rank 0's; give all the same")
        model.load_state_dict(self.group.broadcast(model.state_dict()))

        # One buffer holds all there is to add up: a gradient for each parameter, whether it has
        # one, and the loss. It is on the host, so that any MPI will do for a GPU.
        self.parameters = model.parameters()
        sizes = [*(p.size for p in self.parameters), len(self.parameters), 1]
        self.buffer = np.zeros(sum(sizes), np.result_type(*(p.dtype for p in self.parameters)))
        *slots, self.has_grad, self.loss = np.split(self.buffer, np.cumsum(sizes[:-1]))
        self.slots = [slot.reshape(p.shape) for slot, p in zip(slots, self.parameters, strict=True)]

    def step(self, batch: Batch) -> mg.Tensor:
        own = batch.rows(self.group.own_rows(len(batch.targets)))
        # Dropout differs between ranks, and a resumed run needs only the step to draw it again.
        mg.seed(self.options.seed << 96 | self.steps << 32 | self.group.rank)
        self.optimizer.zero_grad()
        if batch.fresh:
            self.state = None
        if own.size:
            both_passes = self.compiled.for_shape(batch.targets.shape)
            loss, self.state = both_passes(own.inputs, own.targets, own.scored, self.state)
            self._pack(loss.item(), weight=own.size / batch.size)
        else:
            self.buffer[:], self.state = 0, None
        self.all_reduce()
        self._unpack()
        self.optimizer.step(max_norm=self.options.clip or None)
        self.steps += 1
        self.average.update(self.steps)
        self.tokens += own.size
        return mg.tensor(self.loss[0], device="cpu")

    def update(
        self, inputs: Inputs, targets: np.ndarray, scored: np.ndarray | None, state: State
    ) -> tuple[mg.Tensor, State]:
        """Only the two passes: the optimizer has to wait for the other ranks' gradients."""
        loss, state = self.model.batch_loss(Batch(inputs, targets, scored), state)
        loss.backward()
        return loss, map_state(mg.Tensor.detach, state)

    def all_reduce(self) -> None:
        """Replace each rank's buffer with the sum of them all."""
        WORLD.Allreduce(MPI.IN_PLACE, self.buffer)

    def _pack(self, loss: float, weight: float) -> None:
        self.loss[:] = weight * loss
        self.has_grad[:] = [p.grad is not None for p in self.parameters]
        for p, slot in zip(self.parameters, self.slots, strict=True):
            if p.grad is None:
                slot[...] = 0
            else:
                np.multiply(p.grad.array if p.device == "cpu" else p.grad.numpy(), weight, out=slot)

    def _unpack(self) -> None:
        for p, slot, has_grad in zip(self.parameters, self.slots, self.has_grad, strict=True):
            if has_grad:  # else it stays None, and the optimizer skips it as in one process
                p.grad = mg.Tensor(slot) if p.device == "cpu" else mg.tensor(slot, device=p.device)
