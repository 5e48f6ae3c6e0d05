"""Training. Read loop.py first; start.py is the way to it from `lm.train`."""

from lm.training.batches import Batches
from lm.training.callbacks.history import Diverged
from lm.training.callbacks.signals import Interrupted
from lm.training.loop import Trainer
from lm.training.mpi.launch import launched, train_together
from lm.training.settings import TrainOptions
from lm.training.start import train
