"""Saving a run as it goes, and resuming it.

A checkpoint is an ordinary model file with the best weights so far. It also holds all that the next
step depends on: the latest weights, the optimizer, the random state and the place in the text.
"""

import logging
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import Arrays, ModelFile, map_state
from lm.models.base.model_file import under, with_prefix
from lm.training.batches import Batches
from lm.training.callbacks import Callback
from lm.training.callbacks.validation import Validation
from lm.training.destination import Destination
from lm.training.loop import Trainer
from lm.training.processes import under_open_mpi

SAVE_EVERY = 60  # seconds, at most, unless saving is slow

log = logging.getLogger("lm")


class Checkpoints(Callback):
    unit = "seconds"

    def __init__(self, batches: Batches, validation: Validation, destination: Destination) -> None:
        self.batches, self.validation, self.destination = batches, validation, destination
        history = validation.history
        self.trainer, self.model, self.budget = history.trainer, history.model, history.budget
        self.group = self.trainer.group
        self.fields = {  # each name in the file, and the attribute that it is saved from
            "best_loss": (validation, "best_loss"),
            "stale": (validation, "stale"),
            "validate_at": (validation, "due"),
            "bad_looks": (history, "bad_readings"),
            "losses": (history, "losses"),
            "loss": (history, "average"),
            "place": (batches, "place"),
        }

    def __call__(self, loss: object) -> None:
        """Save soon at first, then less often, and never for more than 3% of the time."""
        started = self.group.clock()
        try:
            self.save_unfinished()
        except UserError as error:
            log.warning("%s. Training goes on, and will try again.", error)
        wait = min(max(self.budget.seconds / 2, 2), SAVE_EVERY)
        self.due = self.budget.seconds + max(wait, 30 * (self.group.clock() - started))

    def save_interrupted(self) -> None:
        # Open MPI is about to kill us, so save before taking time to judge the latest weights.
        if under_open_mpi() and self.validation.best_loss is None:
            self._write_unfinished()
        self.save_unfinished()

    def save_unfinished(self) -> None:
        self.validation.keep_latest_if_unvalidated()
        self._write_unfinished()

    def _write_unfinished(self) -> None:
        self._update_record("unfinished")
        if not self.group.broadcast(self.destination.path):
            return
        trainer, arrays = _snapshot(self.trainer)  # every rank has a part in this
        if self.group.rank == 0:
            file = self.model.to_file()
            file.arrays, file.resume_arrays = self.validation.best_weights, arrays
            file.resume = {name: getattr(*field) for name, field in self.fields.items()}
            file.resume["trainer"] = trainer
            self.destination.write(file)

    def save_ended(self, status: str, valid: dict[str, Any] | None = None) -> None:
        """Save the best weights of a run that is "finished" or has "diverged"."""
        self.model.load_weights(self.validation.best_weights)
        self._update_record(status, valid)
        self.destination.write(self.model.to_file())
        self.model.recorded_weights = self.model.weights_checksum()

    def _update_record(self, status: str, valid: dict[str, Any] | None = None) -> None:
        self.model.record |= self.budget.to_dict() | {"status": status, "valid": valid}
        if self.group.size > 1:  # after a resume on fewer ranks, rank 0 has the missing ones' count
            others = self.group.all_gather(self.trainer.tokens)[1:]
            self.model.record["tokens_per_rank"] = [self.budget.tokens - sum(others), *others]

    def resume(self, file: ModelFile) -> None:
        """Go on from where a checkpoint was saved. Its arrays are taken out, to free them."""
        saved: Any = file.resume
        for name, (owner, attribute) in self.fields.items():
            setattr(owner, attribute, saved[name])
        steps, tokens, seconds = (file.record[name] for name in self.budget.to_dict())
        self.budget.restore(steps, tokens, seconds)
        self.trainer.steps = steps
        self.validation.best_weights, self.model.history = _take("", file.arrays), file.history
        _restore(self.trainer, saved["trainer"], file.resume_arrays)
        self.validation.check_patience()
        self.validation.history.plan_reading()
        self.due = seconds + 2


def _snapshot(trainer: Trainer) -> tuple[dict[str, Any], Arrays]:
    """The trainer as JSON and arrays, which are its own and so change with its next step.

    The state is the whole batch's, so any number of ranks can resume.
    """
    arrays = with_prefix("weights/", trainer.model.state_dict(copy=False))
    arrays |= with_prefix("optimizer/", trainer.optimizer.state_dict(copy=False))
    arrays |= with_prefix("average/", trainer.average.state_dict())
    own: list[np.ndarray] = []
    map_state(lambda part: own.append(part.numpy()), trainer.state)
    by_rank = filter(None, trainer.group.all_gather(own))  # a rank with no rows has no state
    wholes = map(np.concatenate, zip(*by_rank, strict=True))

    def put_in_arrays(part: mg.Tensor) -> str:
        name = f"state/{len(arrays)}"
        arrays[name] = next(wholes)
        return name

    state, tokens = (
        map_state(put_in_arrays, trainer.state),
        trainer.group.all_gather(trainer.tokens),
    )
    return {"state": state, "random": mg.get_rng_state(), "tokens": tokens}, arrays


def _restore(trainer: Trainer, saved: dict[str, Any], arrays: Arrays) -> None:
    group, device = trainer.group, trainer.model.parameters()[0].device

    def own_part(name: str) -> mg.Tensor:
        return mg.tensor(arrays[name][group.own_rows(len(arrays[name]))], device=device)

    trainer.model.load_state_dict(_take("weights/", arrays))
    trainer.optimizer.load_state_dict(_take("optimizer/", arrays))
    trainer.average.load_state_dict(_take("average/", arrays))
    trainer.state = map_state(own_part, saved["state"])
    trainer.tokens = dict(enumerate(saved.get("tokens", []))).get(group.rank, 0)
    mg.set_rng_state(saved["random"])


def _take(prefix: str, arrays: Arrays) -> Arrays:
    """Remove the arrays whose names have this prefix, and give them without it."""
    return {name: arrays.pop(prefix + name) for name in under(prefix, arrays)}
