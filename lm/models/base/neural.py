"""A language model that is a minigrad Module: from a family's `forward` to losses and files."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ClassVar, Self

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base.batch import Batch, Inputs, pieces
from lm.models.base.compilation import Compilation
from lm.models.base.hyperparameters import EmbeddingOptions, Settings, Task
from lm.models.base.language_model import LanguageModel
from lm.models.base.layers import weights
from lm.models.base.memory import check_memory
from lm.models.base.mistakes import construct
from lm.models.base.model_file import Arrays, ModelFile
from lm.models.base.seeding import fork_rng
from lm.tables import show_token
from lm.text import BOUNDARY, START_TOKEN, Text, Vocabulary

# What a model remembers of the tokens it has read: None at first, then Tensors in lists or
# tuples, each with a row for each row of the batch.
State = Any

BYTES_TO_TRAIN = 32  # 4 each for a weight, its gradient, two moments, its best value and 3 copies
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
    usual_optimizer: ClassVar[str] = "adamw"  # the one that `default_training` has settings for

    def __init__(self, vocabulary: Vocabulary, unit: str = "line", options: Any = None) -> None:
        super().__init__(vocabulary, unit, options)
        self.V = len(vocabulary)
        self.b: mg.Tensor | None = None  # the output's bias
        self.compilation = Compilation()
        self._check_size()
        self.build()
        self.eval()  # dropout is on only while a trainer is at work

    @classmethod
    def for_text(cls, vocabulary: Vocabulary, text: Text, options: Any) -> Self:
        """A new model to train on `text`. It starts out as the text's unigram model."""
        model = construct(cls, vocabulary, text.unit, options)
        model.start_as_unigram(text)
        return model

    @classmethod
    def to_resume(cls, vocabulary: Vocabulary, text: Text, options: Any, arrays: Arrays) -> Self:
        """A model into which the weights of a saved run will fit."""
        return cls.for_text(vocabulary, text, options)

    # What a family implements. WindowModel and SequenceModel supply `logits` and `whole`.

    def build(self) -> None:
        """Make the parameters, from `self.V` and `self.options`."""
        raise UserError(f"{type(self).__name__} needs a build() method")

    def logits(self, inputs: Inputs, state: State) -> tuple[mg.Tensor, State]:
        """Call `forward` on a batch's inputs: V logits for each target, and the state after."""
        raise NotImplementedError

    def whole(self, text: Text) -> Batch:
        """All of a text as one batch."""
        raise NotImplementedError

    def pieces(self, text: Text, starts: np.ndarray, stops: np.ndarray) -> Batch:
        """A batch whose row i predicts the tokens from starts[i] up to stops[i]."""
        return pieces(text, starts, stops)

    def context_limit(self) -> int | None:
        """How many tokens the network can read at once, if there is a limit. See sliding.py."""
        return None

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        """The sizes that `lm train` gives the model, where the user gives none."""
        return {}

    @classmethod
    def default_training(cls, task: Task, usual: Settings) -> Settings:
        """The same for the batch and the optimizer, given those that suit most models."""
        return usual

    def undecayed(self) -> list[mg.Tensor]:
        """Weight decay would pull the output's bias from the unigram, and a norm's gain to 0."""
        return [p for name, p in self.named_parameters() if p.ndim < 2 or name.endswith(".b")]

    # All training, scoring and sampling go through the next two. They, and so `forward`, can be
    # compiled: the shapes in them depend on their arguments' shapes, never on their values.

    def token_losses(
        self, inputs: Inputs, targets: np.ndarray, state: State
    ) -> tuple[mg.Tensor, State]:
        """-log p of each target in nats, padding included, and the state after the inputs."""
        logits, state = self.logits(inputs, state)
        return mg.cross_entropy(logits, targets, reduction="none"), state

    def next_log_probs(self, inputs: Inputs, state: State) -> tuple[mg.Tensor, State]:
        """log p (batch, V) of the token that follows each row, and the state after the inputs."""
        logits, state = self.logits(inputs, state)
        return mg.log_softmax(logits if logits.ndim == 2 else logits[:, -1]), state

    def batch_loss(self, batch: Batch, state: State = None) -> tuple[mg.Tensor, State]:
        """The mean loss of the targets that aren't padding, and the state for the next batch."""
        losses, state = self.token_losses(batch.inputs, batch.targets, state)
        if batch.scored is None:
            return losses.mean(), state
        return mg.where(batch.scored, losses, 0).sum() / batch.scored.sum(dtype=losses.dtype), state

    def loss(self, text: str | Text) -> mg.Tensor:
        """The mean loss of a sentence, as a Tensor to differentiate or to draw."""
        if isinstance(text, str):
            text = Text.from_string(text, self.vocabulary, self.unit)
        text.check_vocabulary(self.vocabulary)
        if not len(text):
            raise UserError("the text holds no tokens, so it has no loss")
        return self.batch_loss(self.whole(text))[0].named("loss")

    def estimate(self, text: Text) -> float:
        """The mean loss on a text, for validation. A family may approximate it, to save time."""
        return -float(self.log_probs(text).mean())

    # The two ends of a network: the embeddings, and the output layer

    def add_embeddings(self) -> None:
        """Make M (V, d), with a row for each token."""
        self.M = mg.nn.Parameter(self.options.init_scale * mg.randn(self.V, self.options.dim))

    def embed(self, ids: np.ndarray) -> mg.Tensor:
        """The rows of M (..., d), with dropout."""
        x = mg.embedding(self.M, ids)
        if self.training and (p := self.options.embedding_dropout):
            # Gal and Ghahramani (2016): a token loses its whole row, wherever it is in the batch.
            kept = mg.dropout(mg.ones(self.V, 1, dtype=x.dtype, device=x.device), p)
            x = x * kept[ids]
        return self.drop(x, self.options.input_dropout)

    @property
    def outputs(self) -> int:
        """The columns of an output matrix: V, or with tied weights d."""
        return self.options.dim if self.options.tie else self.V

    def add_output(self, n_in: int) -> None:
        """Make W_o (n_in, V) and b (V,). Tied, W_o is (n_in, d), and left out if n_in is d."""
        needless = self.options.tie and n_in == self.options.dim
        self.W_o = None if needless else weights(n_in, self.outputs)
        self.b = self.new_bias(self.V)

    def output(self, h: mg.Tensor) -> mg.Tensor:
        """The logits h W_o + b, after dropout; tied, h W_o Mᵀ + b."""
        h = self.drop(h)
        if not self.options.tie:
            return mg.affine(h, self.W_o, self.b).named("logits")
        return self.to_logits(h if self.W_o is None else mg.affine(h, self.W_o))

    def to_logits(self, y: mg.Tensor) -> mg.Tensor:
        """y + b. With tied weights, y is a predicted embedding, and the logits are y Mᵀ + b."""
        if self.options.tie:
            return mg.affine(y, self.M.T, self.b).named("logits")
        return y if self.b is None else (y + self.b).named("logits")

    def new_bias(self, units: int) -> mg.Tensor | None:
        return mg.nn.Parameter(mg.zeros(units)) if self.options.bias else None

    def drop(self, x: mg.Tensor, p: float | None = None) -> mg.Tensor:
        """Dropout in training, by default at the model's rate. If locked, one mask for all time."""
        axis = 1 if getattr(self.options, "locked_dropout", False) else None
        return mg.dropout(x, self.options.dropout if p is None else p, self.training, axis)

    def start_as_unigram(self, text: Text) -> None:
        """Set b to the log frequencies, which would otherwise take many steps to learn."""
        if self.b is None or self.b.shape != (self.V,):
            return
        counts = text.counts(self.V) + 1
        with mg.no_grad():
            self.b[...] = np.log(counts / counts.sum()).astype(self.b.dtype)

    # Scoring and drawing

    def scoring(self) -> contextlib.AbstractContextManager:
        """A block that records no graph and drops no units, even in the middle of training."""
        return self._training_paused() if self.training else mg.no_grad()

    @contextlib.contextmanager
    def _training_paused(self) -> Iterator[None]:
        try:
            with self.eval().scoring():
                yield
        finally:
            self.train()

    def all_log_probs(self, ids: np.ndarray) -> np.ndarray:
        """In one batch, as in training, which is where seeing the target would do its harm."""
        batch = self.whole(Text(ids, self.unit))
        with self.scoring():
            logits, _ = self.logits(batch.inputs, None)
            return batch.unpadded(mg.log_softmax(logits).numpy()).astype(np.float64)

    def embedding_table(self) -> mg.Tensor | None:
        """M, from `add_embeddings` or in an mg.nn.Embedding."""
        return next((p for name, p in self.named_parameters() if name.split(".")[-1] == "M"), None)

    def embeddings(self) -> np.ndarray | None:
        return None if (M := self.embedding_table()) is None else M.numpy()

    def for_job(self, method: Callable, calls: float, shape: tuple[int, ...]) -> Callable:
        """The method, compiled if so many calls on targets of this shape are worth it."""
        return self.compilation.choose(method, calls, shape, self.parameter_count)

    def expect(self, steps: int, rows: int = 1) -> None:
        self.compilation.decoder = self.for_job(self.next_log_probs, steps, (rows,))

    def step_log_probs(self, inputs: Inputs, state: State) -> tuple[np.ndarray, State]:
        """`next_log_probs`, for `advance`."""
        with self.scoring():
            log_probs, state = (self.compilation.decoder or self.next_log_probs)(inputs, state)
        return log_probs.numpy(), state

    def compile_summary(self) -> dict[str, Any]:
        return self.compilation.summary()

    def positions_at_once(self) -> int:
        """How many positions to score together: few enough that their logits stay small."""
        logits = max(2**23, self.parameter_count // 3)  # or small beside the weights
        return min(max(logits // self.V, 64), 2048)

    def label(self, index: int, table: mg.Tensor | None) -> str:
        """How a drawing shows a row of an embedding table or, with no table, a target."""
        if table is not None and len(table) != self.V:
            return str(index)
        read = table is not None and index == BOUNDARY
        return START_TOKEN if read else show_token(self.vocabulary.tokens[index])

    # Memory and files

    def size(self) -> int:
        """How many parameters `build` makes, found by building a copy that takes no memory."""
        try:
            with mg.shapes_only():
                twin = copy.deepcopy(self, {id(self.vocabulary): self.vocabulary})
                twin.build()
        except MemoryError as error:
            raise UserError(f"this {self.name} is too large for any memory: {error}") from None
        except Exception:  # it may need its weights' values; if it is faulty, the real build says
            return 0
        return twin.parameter_count

    def _check_size(self) -> None:
        size = self.size()
        what = f"this {self.name}, with about {size:,} parameters (V = {self.V:,}),"
        if _loading.get():
            check_memory(BYTES_TO_LOAD * size, what, "Use a larger machine")
        else:
            advice = "Make it narrower, or give a --max-vocab"
            check_memory(BYTES_TO_TRAIN * size, f"training {what}", advice)

    def step_memory(self, rows: int, length: int) -> int:
        """Roughly how many bytes a training step needs, beyond the weights and their gradients.

        At each position, every weight matrix has its inputs and its outputs, among them the V
        logits. Each is a float32 that is there about four times, with its activation and gradients.
        """
        matrices = [(p.shape[-2], p.size // p.shape[-2]) for p in self.parameters() if p.ndim > 1]
        logits = self.V * max(sum(n_out == self.V for _, n_out in matrices), 1)
        units = sum(n for shape in matrices for n in shape if n != self.V)
        return 16 * rows * length * (logits + units)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(p.shape) for name, p in self.named_parameters()}

    def arrays(self) -> Arrays:
        return self.state_dict()

    def load_weights(self, arrays: Arrays) -> None:
        """Load the parameters and buffers from the result of `arrays`, which may hold more."""
        names = [name for name, _ in [*self.named_parameters(), *self.named_buffers()]]
        self.load_state_dict({name: arrays[name] for name in names})

    @classmethod
    def from_file(cls, file: ModelFile, **keywords: Any) -> Self:
        """Loading needs less memory than training, so the check of the size is told."""
        before = _loading.set(True)
        try:
            return super().from_file(file, **keywords)
        finally:
            _loading.reset(before)

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        with fork_rng(0):
            model = construct(cls, vocabulary, unit, options)
        model.load_state_dict(arrays)
        return model
