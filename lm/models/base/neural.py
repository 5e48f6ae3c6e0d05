"""A language model that is a minigrad Module: its parameters, its loss and its file."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np

import minigrad as mg
from lm.core import LanguageModel, ModelFile
from lm.core.files import Arrays
from lm.errors import UserError
from lm.memory import check_memory
from lm.models.base.batch import Batch
from lm.models.base.logits import Affine, Logits, cross_entropy
from lm.models.base.options import EmbeddingOptions
from lm.models.base.parts import weights
from lm.tables import show_token
from lm.text import BOUNDARY, START_TOKEN, Text, Vocabulary

# What a model remembers of the tokens it has read: None at first, then Tensors in lists or
# tuples, each with a row for each row of the batch.
State = Any

BYTES_TO_TRAIN = 32  # a weight, its gradient, two moments and its best value; and a copy to save
BYTES_TO_LOAD = 12  # a weight, its value in the file, and a copy on the way

_loading = ContextVar("loading", default=False)  # whether the model being built comes from a file


def map_state(change: Callable[[Any], Any], state: State) -> State:
    """A state of the same form, with each of its Tensors changed."""
    if isinstance(state, list | tuple):
        return type(state)(map_state(change, part) for part in state)
    return None if state is None else change(state)


class NeuralModel(LanguageModel, mg.nn.Module):
    """A family makes its parameters in `build`, and computes its equation in `forward`."""

    Options: ClassVar[type[Any]] = EmbeddingOptions

    def __init__(self, vocabulary: Vocabulary, unit: str = "line", options: Any = None) -> None:
        super().__init__(vocabulary, unit, options)
        self.V = len(vocabulary)
        self.b: mg.Tensor | None = None  # the output's bias
        self._check_size()
        self.build()
        self.eval()  # dropout is on only while a trainer is at work

    @classmethod
    def for_text(cls, vocabulary: Vocabulary, text: Text, options: Any) -> Self:
        """A new model to train on `text`. It starts out as the text's unigram model."""
        model = cls(vocabulary, text.unit, options)
        model.start_as_unigram(text)
        return model

    # What a family implements

    def build(self) -> None:
        """Make the parameters, from `self.V` and `self.options`."""
        raise UserError(f"{type(self).__name__} needs a build() method")

    def size(self) -> int:
        """About how many parameters `build` will make, so that too many are refused first."""
        return 0

    def logits(self, batch: Batch, state: State) -> tuple[Logits, State]:
        """The logits for the targets of a batch that count, and the state after it."""
        raise NotImplementedError

    def whole(self, text: Text) -> Batch:
        """All of a text as one batch."""
        raise NotImplementedError

    def estimate(self, text: Text) -> float:
        """The mean loss on a text, by a quicker route than the exact one if there is any."""
        return -float(self.log_probs(text).mean())

    # The two ends of a network

    def add_embeddings(self) -> None:
        """M (V, d)."""
        self.M = mg.nn.Parameter(self.options.init_scale * mg.randn(self.V, self.options.dim))

    def embed(self, ids: np.ndarray) -> mg.Tensor:
        """The rows of M (..., d), with dropout."""
        return self.drop(mg.embedding(self.M, ids), self.options.input_dropout)

    @property
    def outputs(self) -> int:
        """The columns of an output matrix: V, or when it is tied to M, d."""
        return self.options.dim if self.options.tie else self.V

    def add_output(self, n_in: int) -> None:
        """W_o (n_in, V) and b (V,). Tied, W_o is (n_in, d), and not needed if n_in is d already."""
        needless = self.options.tie and n_in == self.options.dim
        self.W_o = None if needless else weights(n_in, self.outputs)
        self.b = self.new_bias(self.V)

    def output(self, h: mg.Tensor) -> Logits:
        """h W_o + b after dropout; tied, h W_o Mᵀ + b."""
        if self.W_o is None:
            return Affine([self.drop(h)], [self.M.T], self.b)
        return self.affine([self.drop(h)], [self.W_o])

    def affine(self, xs: list[mg.Tensor], Ws: list[mg.Tensor]) -> Logits:
        """b + Σ_i x_i W_i. Tied, the sum is a predicted embedding, and is scored against M."""
        if not self.options.tie:
            return Affine(xs, Ws, self.b)
        predicted = sum(map(mg.affine, xs[1:], Ws[1:]), start=mg.affine(xs[0], Ws[0]))
        return Affine([predicted], [self.M.T], self.b)

    def new_bias(self, units: int) -> mg.Tensor | None:
        return mg.nn.Parameter(mg.zeros(units)) if self.options.bias else None

    def drop(self, x: mg.Tensor, p: float | None = None) -> mg.Tensor:
        """Dropout while training, by default at the model's rate."""
        p = self.options.dropout if p is None else p
        return mg.dropout(x, p) if self.training and p else x

    def start_as_unigram(self, text: Text) -> None:
        """Set b to the log frequencies, which would otherwise take many steps to learn."""
        if self.b is None or self.b.shape != (self.V,):
            return
        counts = np.ones(self.V)
        for start in range(0, len(text), 1 << 18):  # bincount copies what it counts
            counts += np.bincount(text.ids[start : start + (1 << 18)], minlength=self.V)
        with mg.no_grad():
            self.b[...] = np.log(counts / counts.sum()).astype(self.b.dtype)

    # Losses

    def check_logits(self, logits: object, *positions: int) -> None:
        """Too many columns would go unnoticed, and take probability from the real tokens."""
        shape = getattr(logits, "shape", None)
        if not isinstance(logits, Affine) and shape != (*positions, self.V):
            raise UserError(
                f"{type(self).__name__}.forward must give logits of shape {(*positions, self.V)}, "
                f"with a column for each of the V tokens, but gave {shape or type(logits).__name__}"
            )

    def batch_loss(
        self, batch: Batch, state: State = None, reduction: str = "mean"
    ) -> tuple[mg.Tensor, State]:
        """The cross-entropy of a batch in nats, and the state for the next to go on from."""
        logits, state = self.logits(batch, state)
        targets = batch.targets if batch.scored is None else batch.targets[batch.scored]
        return cross_entropy(logits, targets, reduction), state

    def loss(self, text: str | Text) -> mg.Tensor:
        """The mean loss of a sentence, as a Tensor to differentiate or to draw."""
        if isinstance(text, str):
            text = Text.from_string(text, self.vocabulary, self.unit)
        text.check_vocabulary(self.vocabulary)
        if not len(text):
            raise UserError("the text holds no tokens, so it has no loss")
        return self.batch_loss(self.whole(text))[0].named("loss")

    def label(self, index: int, table: mg.Tensor | None) -> str:
        """How a drawing shows a row of an embedding table or, with no table, a target."""
        if table is not None and len(table) != self.V:
            return str(index)
        read = table is not None and index == BOUNDARY
        return START_TOKEN if read else show_token(self.vocabulary.tokens[index])

    @contextlib.contextmanager
    def scoring(self) -> Iterator[None]:
        """Record no graph and drop no units, even in the middle of training."""
        training = self.training
        if training:
            self.eval()
        try:
            with mg.no_grad():
                yield
        finally:
            if training:
                self.train()

    def positions_at_once(self) -> int:
        """How many positions to score together: few enough that even plain logits stay small."""
        return min(max(2**23 // self.V, 64), 2048)

    # Size and files

    def step_memory(self, rows: int, length: int) -> int:
        """Roughly how many bytes a training step needs for its logits and its layers' values."""
        widths = sum(shape[-1] for shape in self.blocks().values() if len(shape) > 1)
        return 4 * rows * length * (self.V + 2 * widths)

    def _check_size(self) -> None:
        size = self.size()
        what = f"this {self.name}, with about {size:,} parameters (V = {self.V:,}),"
        if _loading.get():
            check_memory(BYTES_TO_LOAD * size, what, "Use a larger machine")
        else:
            advice = "Make it narrower, or give a --max-vocab"
            check_memory(BYTES_TO_TRAIN * size, f"training {what}", advice)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(p.shape) for name, p in self.named_parameters()}

    def arrays(self) -> Arrays:
        return self.state_dict()

    def load_weights(self, arrays: Arrays) -> None:
        """Take the parameters from what `arrays` once gave."""
        self.load_state_dict({name: arrays[name] for name in self.blocks()})

    @classmethod
    def from_file(cls, file: ModelFile, **keywords: Any) -> Self:
        """A model trained on a larger machine may still fit in this one."""
        before = _loading.set(True)
        try:
            return super().from_file(file, **keywords)
        finally:
            _loading.reset(before)

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        with own_randomness(0):
            model = cls(vocabulary, unit, options)
        model.load_state_dict(arrays)
        return model


@contextlib.contextmanager
def own_randomness(seed: int) -> Iterator[None]:
    """Seed minigrad for a while, and leave the caller's random numbers as they were."""
    before = mg.get_rng_state()
    mg.seed(seed)
    try:
        yield
    finally:
        mg.set_rng_state(before)
