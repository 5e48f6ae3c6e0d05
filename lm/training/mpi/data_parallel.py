"""Data-parallel training: each rank differentiates some rows of a batch, and all take one step.

If rank r has n_r of the batch's n predictions, and L_r is their mean loss, then

    ∇L = Σ_r (n_r / n) ∇L_r

The weights matter: lines differ in length, so a plain mean over the ranks would be wrong.
Every rank makes the same batches from the same seed, so only gradients cross the network.
"""

import numpy as np
from mpi4py import MPI
from mpi4py.util import pkl5

import minigrad as mg
from lm.errors import UserError
from lm.models.base import Batch, NeuralModel, State, map_state
from lm.models.base.batch import Inputs
from lm.training.compiled_steps import CompiledSteps
from lm.training.loop import Trainer
from lm.training.processes import ProcessGroup, T
from lm.training.settings import TrainOptions

WORLD = MPI.COMM_WORLD


class MPIGroup(ProcessGroup):
    rank, size = WORLD.rank, WORLD.size

    def broadcast(self, value: T) -> T:
        return pkl5.Intracomm(WORLD).bcast(value)  # it copies no array, and may send over 2 GB

    def all_gather(self, value: T) -> list[T]:
        return WORLD.allgather(value)


class ParallelTrainer(Trainer):
    """Every rank makes one, and gives it the same batches."""

    group = MPIGroup()

    def __init__(self, model: NeuralModel, options: TrainOptions | None = None) -> None:
        super().__init__(model, options)
        job = (
            model.name,
            model.options.to_dict(),
            self.options.to_dict(),
            model.record.get("checksum"),
        )
        if job != self.group.broadcast(job):
            raise UserError("its text or its options differ from rank 0's; give all the same")
        model.load_state_dict(self.group.broadcast(model.state_dict()))
        self.dtype = np.result_type(*(p.dtype for p in model.parameters()))
        self.device = model.parameters()[0].device
        self.buffers = [buffer for _, buffer in model.named_buffers()]
        # The all-reduce divides the step in two, so each half is compiled by itself.
        self.compiled = CompiledSteps(model, self.differentiate)
        self.compiled_descent = mg.compile(self.descend)

    def step(self, batch: Batch) -> mg.Tensor:
        own, learning = batch.rows(self.group.own_rows(len(batch.targets))), self.learning()
        # Dropout differs between ranks, and a resumed run needs only the step to draw it again.
        mg.seed(self.options.seed << 96 | self.steps << 32 | self.group.rank)
        if batch.fresh:
            self.state = None
        if own.size:
            differentiate = self.compiled.for_shape(batch.targets.shape)
            weight = np.array(own.size / batch.size, self.dtype)
            flat, self.state = differentiate(
                own.inputs, own.targets, own.scored, self.state, weight
            )
            # Gradients go through the host, so that any MPI will do for a GPU.
            total = flat.array if self.device == "cpu" else flat.numpy()
        else:
            total, self.state = np.zeros(1 + sum(1 + p.size for p in learning), self.dtype), None
        self.all_reduce(total)
        loss, has_grad, grads = np.split(total, [1, 1 + len(learning)])
        flat = mg.Tensor(grads) if self.device == "cpu" else mg.tensor(grads, device=self.device)
        self.compiled_descent(flat, tuple(map(bool, has_grad)))
        self.broadcast_buffers()
        self.steps += 1
        self.tokens += own.size
        return mg.tensor(loss[0], device="cpu")

    def learning(self) -> list[mg.Tensor]:
        """The parameters that aren't frozen."""
        return [p for p in self.optimizer.parameters if p.requires_grad]

    def differentiate(
        self,
        inputs: Inputs,
        targets: np.ndarray,
        scored: np.ndarray | None,
        state: State,
        weight: np.ndarray,
    ) -> tuple[mg.Tensor, State]:
        """The forward and backward passes, on this rank's rows. `weight` is n_r / n.

        One vector has all there is to add up: the loss, a flag for each parameter that says
        whether it has a gradient, and the gradients.
        """
        loss, state = self.model.batch_loss(Batch(inputs, targets, scored), state)
        loss = loss * weight
        loss.backward()
        learning, dtype, device = self.learning(), self.dtype, self.device
        has_grad = mg.tensor([p.grad is not None for p in learning], dtype=dtype, device=device)
        grads = [
            mg.zeros(p.shape, dtype=dtype, device=device) if p.grad is None else p.grad
            for p in learning
        ]
        flat = mg.concatenate([x.reshape(-1) for x in [loss.detach(), has_grad, *grads]])
        self.optimizer.zero_grad()
        return flat, map_state(mg.Tensor.detach, state)

    def all_reduce(self, values: np.ndarray) -> None:
        """Replace each rank's values with the sum of them all."""
        WORLD.Allreduce(MPI.IN_PLACE, values)

    def descend(self, grads: mg.Tensor, has_grad: tuple[bool, ...]) -> None:
        """A step of the optimizer, given the whole batch's gradients, end to end."""
        start = 0
        for p, has_one in zip(self.learning(), has_grad, strict=True):
            if has_one:  # else it stays None, and the optimizer skips it as in one process
                p.grad = grads[start : start + p.size].reshape(p.shape)
            start += p.size
        self.optimizer.step(max_norm=self.options.clip or None)
        self.optimizer.zero_grad()
        self.average.update(self.steps + 1)

    def broadcast_buffers(self) -> None:
        """A buffer, such as a running mean, follows a rank's own rows. All go on from rank 0's."""
        for buffer in self.buffers:
            values = self.group.broadcast(buffer.numpy())
            with mg.no_grad():
                buffer[...] = values
