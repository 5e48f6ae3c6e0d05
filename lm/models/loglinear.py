"""The log-linear (maximum entropy) model: a weight for each pair of a feature and a next token."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models import features
from lm.models.base import LanguageModel, Settings, Task, WindowModel
from lm.models.base.batch import histories
from lm.models.base.hyperparameters import NeuralOptions, OrderOptions
from lm.models.base.model_file import Arrays
from lm.models.features import FeatureFunction, Template
from lm.options import option
from lm.text import Text, Vocabulary

WEIGHTS = 20_000_000  # in θ, unless --max-features says otherwise
SURVEYED = 200_000  # histories on which a user's function is tried, to list its features


@dataclass(frozen=True)
class LogLinearOptions(NeuralOptions, OrderOptions):
    order: int = 3
    features: tuple[str, ...] = option(
        ("previous", "earlier"),
        "the previous word, earlier ones, their bag, the previous word's suffixes or its shape",
        choices=(*features.SETS, "function"),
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
        if self.features == ("earlier",) and self.order == 2:
            raise UserError("--features earlier needs an --order of 3 or more")

    def templates(self) -> list[Template]:
        sets = (features.SETS[name] for name in dict.fromkeys(self.features))
        return [template for of_history in sets for template in of_history(self.order - 1)]

    def most(self, vocabulary: Vocabulary) -> int:
        return self.max_features or max(WEIGHTS // len(vocabulary), 1)


class LogLinear(WindowModel):
    """θ is (features, V), and `names` says which feature each of its rows is."""

    name = "loglinear"
    equation = "p(w | h) ∝ exp(b_w + θ_w · φ(h))"
    Options = LogLinearOptions

    def __init__(
        self,
        vocabulary: Vocabulary,
        unit: str = "line",
        options: Any = None,
        names: list[str] | None = None,
    ) -> None:
        options = options or LogLinearOptions()
        self.names = names or features.template_names(
            options.templates(), vocabulary, options.most(vocabulary)
        )
        super().__init__(vocabulary, unit, options)
        row_of = {name: row for row, name in enumerate(self.names)}
        self.phi: features.FunctionFeatures | features.TemplateFeatures
        if options.features == ("function",):
            self.phi = features.FunctionFeatures(options.function, vocabulary, row_of)
        else:
            self.phi = features.TemplateFeatures(options.templates(), vocabulary, row_of)

    def build(self) -> None:
        self.theta = mg.nn.Parameter(mg.zeros(len(self.names), self.V))
        self.b = self.new_bias(self.V)

    def inputs_for(self, history: np.ndarray) -> np.ndarray:
        return self.phi(history)

    def forward(self, active: np.ndarray) -> mg.Tensor:
        """θ · φ(h) is the sum of the rows of θ that `active` (batch, features) lists.

        Multiplying by φ, which is mostly zeros, would turn a weight of -inf into NaN.
        """
        logits = self._rows(active[:, 0])
        for j in range(1, active.shape[1]):
            logits = logits + self._rows(active[:, j])
        return logits if self.b is None else logits + self.b

    def _rows(self, feature: np.ndarray) -> mg.Tensor:
        if self.options.features != ("function",):  # then every history has every feature
            return mg.embedding(self.theta, feature)
        present = feature != features.ABSENT
        return mg.where(present[:, None], mg.embedding(self.theta, feature * present), 0.0)

    def label(self, index: int, table: mg.Tensor | None) -> str:
        return self.names[index] if table is self.theta else super().label(index, table)

    def step_memory(self, rows: int, length: int) -> int:
        """The loss holds two float32 arrays (rows, V), and so does each feature of the sum."""
        active = self.phi(self.start()).shape[1]
        return 8 * rows * self.V * (active + 1)

    @classmethod
    def default_options(cls, task: Task) -> Settings:
        if task.words and "function" not in task.given:
            return {"order": 3, "features": ("previous", "earlier", "suffixes", "shape")}
        return {"order": 3 if task.words else 6}

    @classmethod
    def default_training(cls, task: Task, usual: Settings) -> Settings:
        return usual | {"batch": 2 * usual["batch"], "lr": 0.02 if task.size < 300_000 else 0.01}

    @classmethod
    def for_text(cls, vocabulary: Vocabulary, text: Text, options: Any) -> Self:
        """Only the text can tell which features a user's function has."""
        if options.features != ("function",):
            return super().for_text(vocabulary, text, options)
        if options.function is None:
            raise UserError("--features function is for Python: lm.train(..., features=function)")
        positions = np.linspace(0, len(text) - 1, min(len(text), SURVEYED)).round().astype(int)
        surveyed = histories(text, positions, options.order - 1)
        found = features.FunctionFeatures(options.function, vocabulary, {}).names(surveyed)
        names = features.function_names(found, options.most(vocabulary))
        if not names:
            raise UserError(f"the feature function found no features in {text.name}")
        model = cls(vocabulary, text.unit, options, names)
        model.start_as_unigram(text)
        return model

    @classmethod
    def from_bigram(cls, bigram: LanguageModel) -> Self:
        """The same model as a counted bigram: φ is one-hot, and θ holds log p(w | previous)."""
        if bigram.name != "ngram" or bigram.options.order != 2:
            raise UserError("only a counted model of order 2 converts to a log-linear model")
        V = len(bigram.vocabulary)
        options = LogLinearOptions(order=2, features=("previous",), max_features=V, bias=False)
        model = cls(bigram.vocabulary, bigram.unit, options)
        table, _ = bigram.advance(bigram.select(bigram.start(), np.zeros(V, int)), np.arange(V))
        model.theta = mg.nn.Parameter(mg.tensor(table.astype(np.float64)))
        model.markers, model.fingerprint = bigram.markers, bigram.fingerprint
        return model

    def describe(self) -> dict[str, Any]:
        return {"features": len(self.names)}

    def arrays(self) -> Arrays:
        names = np.frombuffer(json.dumps(self.names).encode(), np.uint8)
        return self.state_dict() | {"names": names, "markers": np.array(self.markers)}

    @classmethod
    def from_arrays(cls, vocabulary: Vocabulary, unit: str, options: Any, arrays: Arrays) -> Self:
        arrays = dict(arrays)
        model = cls(vocabulary, unit, options, json.loads(arrays.pop("names").tobytes()))
        model.markers = bool(arrays.pop("markers"))
        model.astype(arrays["theta"].dtype)  # float64 if it was converted from a bigram
        model.load_state_dict(arrays)
        return model
