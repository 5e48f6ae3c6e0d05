"""The options that several neural families have.

These defaults hold for a model that is built directly. `lm.train` replaces some of them with
ones that suit the text, from each family's `default_options`.
"""

from dataclasses import dataclass
from typing import Any

from lm.errors import UserError
from lm.options import BaseOptions, flag, option, specs

MAX_HISTORY = 4096  # tokens, for --order, --span and --width

Settings = dict[str, Any]  # options by keyword


@dataclass(frozen=True)
class Task:
    """The facts about a training text from which a family chooses its defaults."""

    size: int  # tokens in the training text
    words: bool  # False for characters and bytes
    unit: str
    given: Settings  # what the user asked for

    @property
    def width(self) -> int:
        """The number of units in a layer that so much text can train."""
        return 64 if self.size < 20_000 else 256 if self.words and self.size >= 300_000 else 128

    @property
    def embeddings(self) -> Settings:
        """The embeddings' defaults. Tied weights help rare words; characters are never rare."""
        if self.words:
            return {"tie": True, "init_scale": 0.05}
        return {"init_scale": 1.0, "input_dropout": 0.0}


@dataclass(frozen=True)
class NeuralOptions(BaseOptions):
    bias: bool = option(True, "give every layer a bias")


@dataclass(frozen=True)
class EmbeddingOptions(NeuralOptions):
    dim: int = option(64, "size of an embedding, d", minimum=1)
    tie: bool = option(
        False, "score the output against the embeddings M, with no matrix of its own"
    )
    dropout: float = option(0.0, "share of units dropped in training", minimum=0, below=1)
    input_dropout: float | None = option(
        None, "the same for embeddings (default: as --dropout)", minimum=0, below=1
    )
    embedding_dropout: float = option(
        0.0, "share of the vocabulary whose embeddings are dropped whole", minimum=0, below=1
    )
    init_scale: float = option(0.1, "standard deviation of the first embeddings", above=0)


@dataclass(frozen=True)
class OrderOptions(BaseOptions):
    order: int = option(5, "n, for n - 1 tokens of history", minimum=2, maximum=MAX_HISTORY)


@dataclass(frozen=True)
class WindowOptions(EmbeddingOptions, OrderOptions):
    """For a model that embeds a fixed window."""


@dataclass(frozen=True)
class LayerOptions(EmbeddingOptions):
    """Each option that is a tuple takes one value for all the layers, or one for each."""

    hidden: tuple[int, ...] = option((128,), "units in a layer, H; or one size a layer", minimum=1)
    layers: int | None = option(None, "number of layers", minimum=1, maximum=100)

    def __post_init__(self) -> None:
        super().__post_init__()
        counts = {name: len(getattr(self, name)) for name, s in specs(type(self)).items() if s.many}
        layers = self.layers or max(counts.values())
        object.__setattr__(self, "layers", layers)
        for name, count in counts.items():
            if count not in (1, layers):
                raise UserError(
                    f"{flag(name)} has {count} values for {layers} layers; "
                    "give one value, or one for each layer"
                )

    def each(self, name: str) -> list[Any]:
        """The value of an option for each layer."""
        values = list(getattr(self, name))
        return values if len(values) == self.layers else values * (self.layers or 1)
