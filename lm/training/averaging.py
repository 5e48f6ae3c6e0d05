"""Averaged weights (Polyak and Juditsky, 1992).

Noisy steps make the weights wander about a minimum, so their average is nearer to it than any one
of them. Training goes on from the raw weights; the average is what is validated and saved.
"""

import contextlib
from collections.abc import Iterator

import minigrad as mg
from lm.models.base import Arrays


class MovingAverage:
    """After step t, the mean of the weights w_1 … w_t, in which w_s counts decay^(t - s) times.

    With a decay of 0 that is the latest weights, so nothing is kept.
    """

    def __init__(self, model: mg.nn.Module, decay: float) -> None:
        self.decay = decay
        self.weights = {
            name: w for name, w in model.named_parameters() if decay and w.requires_grad
        }
        self.means = {
            name: mg.tensor(w.numpy(), device=w.device) for name, w in self.weights.items()
        }

    def update(self, t: int) -> None:
        """Take in the weights after step t, counted from 1."""
        if self.decay:  # the divisor corrects the start, as in Adam
            self._move(rate=(1 - self.decay) / (1 - self.decay**t))

    @mg.compile
    def _move(self, rate: float) -> None:
        with mg.no_grad():
            for name, w in self.weights.items():
                self.means[name][...] += rate * (w - self.means[name])

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """A block in which the model has the averaged weights."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        with mg.no_grad():
            for name, w in self.weights.items():
                raw = w.numpy()
                w[...] = self.means[name]
                self.means[name][...] = raw

    def state_dict(self) -> Arrays:
        """The means themselves, to save at once. Only those on a GPU are copied."""
        return {k: m.array if m.device == "cpu" else m.numpy() for k, m in self.means.items()}

    def load_state_dict(self, arrays: Arrays) -> None:
        for name, mean in self.means.items():
            mean[...] = arrays[name]
