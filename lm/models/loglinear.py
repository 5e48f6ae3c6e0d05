"""The log-linear (maximum entropy) model: weights for pairs of a feature and a next token."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base import Arrays, LanguageModel, Settings, Task, WindowModel
from lm.models.base.batch import histories
from lm.models.base.hyperparameters import MAX_HISTORY, NeuralOptions, OrderOptions
from lm.models.base.memory import check_memory
from lm.models.features import (
    SETS,
    FeatureFunction,
    Features,
    FunctionFeatures,
    Template,
    TemplateFeatures,
    most_recent,
)
from lm.models.pairs import Pairs, occurring
from lm.options import option
from lm.text import BOUNDARY, Text, Vocabulary


@dataclass(frozen=True)
class LogLinearOptions(NeuralOptions, OrderOptions):
    order: int = 3
    features: tuple[str, ...] = option(
        ("previous", "earlier"),
        "the sets of features of the history (default: ngrams and skipgrams; endings for words)",
        choices=(*SETS, "function"),
    )
    cache: int = option(
        0,
        "favour the tokens among the last so many (default: 300 for words, with no --features)",
        minimum=0,
        maximum=MAX_HISTORY,
    )
    max_features: int | None = option(
        None, "keep only the commonest features (default: 20 million weights' worth)", minimum=1
    )
    function: FeatureFunction | None = None  # in Python, `features=function` sets it

    def __post_init__(self) -> None:
        if callable(self.features):
            object.__setattr__(self, "function", self.features)
        if self.function is not None:
            object.__setattr__(self, "features", ("function",))
        super().__post_init__()
        if "function" in self.features and len(self.features) > 1:
            raise UserError("a function gives all the features: it cannot be one set of several")
        if self.features != ("function",) and not self.templates():
            raise UserError(f"--features {','.join(self.features)} needs an --order of 3 or more")

    def templates(self) -> list[Template]:
        """Those of all the sets. One that is in several comes once."""
        found = (template for name in self.features for template in SETS[name](self.order - 1))
        return list({(each.label, each.distances): each for each in found}.values())

    def phi(self, vocabulary: Vocabulary) -> Features:
        """A φ that has no features yet."""
        if self.features == ("function",):
            return FunctionFeatures(self.function, vocabulary)
        return TemplateFeatures(self.templates(), vocabulary)


class LogLinear(WindowModel):
    """p(w | h) ∝ exp(b_w + Σ_f θ_{f,w} φ_f(h) + cache(w, h))

    θ is a vector, with a weight for each of the `pairs` (f, w). If w is among the last `cache`
    tokens, and j have come since, cache(w, h) is α_w + δ_j. If not, it is 0.
    """

    name = "loglinear"
    equation = "p(w | h) ∝ exp(b_w + θ_w · φ(h) + cache(w, h))"
    Options = LogLinearOptions
    usual_optimizer = "adagrad"

    def __init__(
        self,
        vocabulary: Vocabulary,
        unit: str = "line",
        options: Any = None,
        phi: Features | None = None,
        pairs: Pairs | None = None,
    ) -> None:
        """Only a text can tell which features and pairs there are: see `for_text`."""
        options = options or LogLinearOptions()
        self.phi = phi or options.phi(vocabulary)
        self.pairs = pairs or Pairs.every(0, len(vocabulary))
        super().__init__(vocabulary, unit, options)

    def build(self) -> None:
        self.theta = mg.nn.Parameter(mg.zeros(len(self.pairs)))
        self.b = self.new_bias(self.V)
        if self.options.cache:
            self.alpha = mg.nn.Parameter(mg.zeros(self.V))
            self.delta = mg.nn.Parameter(mg.zeros(self.options.cache))

    def forward(self, history: np.ndarray) -> mg.Tensor:
        """From ids (batch, window) to logits (batch, V), whose cells are numbered row by row."""
        batch, V = len(history), self.V

        def summed(weights: mg.Tensor, which: np.ndarray, cells: np.ndarray) -> mg.Tensor:
            """Zeros, with each of weights[which] added at its cell."""
            return mg.sparse_matvec(weights, cells, which, batch * V).reshape(batch, V)

        rows, features = self.phi(history[:, 1 - self.options.order :])  # where φ is 1
        pairs, sizes = self.pairs.of(features)
        cells = np.repeat(rows * V, sizes) + self.pairs.words[pairs]
        logits = summed(self.theta, pairs, cells)
        if self.options.cache:
            rows, words, ages = most_recent(history[:, -self.options.cache :])
            cells = rows * V + words
            logits = logits + summed(self.alpha, words, cells) + summed(self.delta, ages, cells)
        return logits if self.b is None else logits + self.b

    @property
    def window(self) -> int:
        return max(self.options.order - 1, self.options.cache)

    @classmethod
    def for_text(cls, vocabulary: Vocabulary, text: Text, options: Any) -> Self:
        """A model with the features and the pairs that occur in the text."""
        if options.features == ("function",) and options.function is None:
            raise UserError("--features function is for Python: lm.train(..., features=function)")
        phi, n = options.phi(vocabulary), options.order
        # In bytes a token: its history, and for each template a pair and a share of its table.
        each = 16 * n + sum(28 + 2 * len(t.distances) for t in getattr(phi, "templates", ()))
        advice = "Choose a lower --order or fewer --features"
        check_memory(each * len(text), "finding the features", advice)
        history = histories(text, np.arange(len(text)), n - 1)
        phi.collect(history)
        if not len(phi):
            raise UserError(f"the feature function found no features in {text.name}")
        pairs = occurring(phi, history, text.ids, len(vocabulary), options.max_features)
        model = cls(vocabulary, text.unit, options, phi, pairs)
        model.start_as_unigram(text)
        return model

    @classmethod
    def from_bigram(cls, bigram: LanguageModel) -> Self:
        """The same model as a counted bigram: φ is one-hot, and θ holds log p(w | previous)."""
        if not bigram.counted or bigram.options.order != 2:
            raise UserError("only a counted model of order 2 converts to a log-linear model")
        if bigram.deficient:
            raise UserError("a log-linear model always sums to 1, and this bigram may not")
        V = len(bigram.vocabulary)
        options = LogLinearOptions(order=2, features=("previous",), bias=False)
        phi, previous = options.phi(bigram.vocabulary), np.arange(V)
        phi.collect(previous[:, None])
        previous = previous[phi(previous[:, None])[1].argsort()]  # in the order of their features
        table, _ = bigram.advance(bigram.select(bigram.start(), np.zeros(V, int)), previous)
        model = cls(bigram.vocabulary, bigram.unit, options, phi, Pairs.every(V, V))
        model.theta = mg.nn.Parameter(mg.tensor(table.astype(np.float64).ravel()))
        model.markers, model.fingerprint = bigram.markers, bigram.fingerprint
        return model

    # The defaults of `lm train`

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if task.given.keys() & {"features", "function"}:
            return {"order": 3 if task.words else 6}
        if task.words:
            return {"order": 5, "features": ("ngrams", "skipgrams", "endings"), "cache": 300}
        return {"order": 6, "features": ("ngrams", "skipgrams")}

    @classmethod
    def default_training(cls, task: Task, usual: Settings) -> Settings:
        """Adagrad, with a Gaussian prior on the weights: L2 on a loss that is summed over the text.

        Most gradients of a rare pair are tiny, and ε keeps Adagrad from scaling them up to full
        steps. It is the gradient of a pair that occurs once in a batch, quite unexpected.
        """
        given = task.given
        usual = usual | {"batch": min(usual["batch"], 512)}  # a larger one is slower for each token
        if given.get("optimizer", cls.usual_optimizer) != cls.usual_optimizer:
            return usual | {"lr": 0.02}
        batch = int(given.get("batch") or usual["batch"])
        steps = float(given.get("steps") or float(given.get("epochs", "inf")) * task.size / batch)
        return usual | {
            "optimizer": "adagrad",
            "lr": 2 * min(steps / 200, 1) ** 0.5,  # a short run has no warm-up to speak of
            "eps": 1 / batch,
            # In fine-tuning, the prior would wipe out the pairs that the new text lacks.
            "weight_decay": 0.0 if "init" in given else float(f"{0.8 / task.size:.2g}"),
        }

    def undecayed(self) -> list[mg.Tensor]:
        return [] if self.b is None else [self.b]

    # Looking inside

    def weights_for(self, token: str, context: str = "") -> dict[str, float]:
        """The weights θ_{f,w} that count for a token after a context, by the name of f."""
        ids = np.append(self._encode(context), np.int32(BOUNDARY))
        history = histories(Text(ids, self.unit), np.array([len(ids) - 1]), self.options.order - 1)
        features = self.phi(history)[1]
        pairs, sizes = self.pairs.of(features)
        own = self.pairs.words[pairs] == self.vocabulary.id_of(token)
        names = map(self.phi.name, np.repeat(features, sizes)[own])
        return dict(zip(names, self.theta.detach()[pairs[own]].numpy().tolist(), strict=True))

    def label(self, index: int, table: mg.Tensor | None) -> str:
        if table is self.theta:
            word = super().label(int(self.pairs.words[index]), None)
            return f"{self.phi.name(self.pairs.feature_of(index))} → {word}"
        if self.options.cache and table is self.delta:
            return f"{index + 1} back"
        return super().label(index, table)

    def describe(self) -> dict[str, Any]:
        return {"features found": len(self.phi)}

    # Time, memory and files

    def for_job(self, method: Callable, calls: float, shape: tuple[int, ...]) -> Callable:
        """It is not compiled whole, since the sizes of its arrays depend on the tokens."""
        return method

    def compile_summary(self) -> dict[str, Any]:
        reason = "each batch has its own number of pairs, so only large ops are compiled, singly"
        return {"compiled": False, "not_compiled_because": reason}

    def size(self) -> int:
        cache = self.options.cache
        return len(self.pairs) + self.V * self.options.bias + (cache and self.V + cache)

    def step_memory(self, rows: int, length: int) -> int:
        """The logits a few times over, and a few indices for each pair of a busy history."""
        commonest = np.full((1, self.options.order - 1), min(2, self.V - 1))
        return rows * (24 * self.V + 40 * len(self.pairs.of(self.phi(commonest)[1])[0]))

    def positions_at_once(self) -> int:
        return min(super().positions_at_once(), 2**28 // self.step_memory(1, 1) + 1)

    def arrays(self) -> Arrays:
        return (
            self.state_dict()
            | self.phi.arrays()
            | self.pairs.arrays()
            | {"markers": np.array(self.markers)}
        )

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        phi = options.phi(vocabulary).load(arrays)
        model = cls(vocabulary, unit, options, phi, Pairs.from_arrays(arrays))
        model.markers = bool(arrays["markers"])
        model.astype(arrays["theta"].dtype)  # float64 if it was converted from a bigram
        model.load_weights(arrays)
        return model

    @classmethod
    def to_resume(cls, vocabulary: Vocabulary, text: Text, options: Any, arrays: Arrays) -> Self:
        return cls.from_arrays(vocabulary, text.unit, options, arrays)
