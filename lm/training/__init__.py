"""Training: `train` for any model, and the parts of a neural model's run."""

from lm.training.batches import Batches
from lm.training.fitting import train
from lm.training.launching import launched, train_together
from lm.training.options import TrainOptions
from lm.training.run import Diverged, Interrupted
from lm.training.trainer import Trainer

__all__ = [
    "Batches",
    "Diverged",
    "Interrupted",
    "TrainOptions",
    "Trainer",
    "launched",
    "train",
    "train_together",
]
