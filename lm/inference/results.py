"""What scoring returns. All of it follows from the log-probability of each token."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lm.display import Passage, Span, shade, span
from lm.tables import Table, number, show_token
from lm.text import Tokeniser

MOST_ROWS = 30  # a notebook shows a longer score as coloured text, with only its totals


def perplexity_of(loss: float) -> float:
    """exp(loss), which is `inf` past the largest float rather than an error."""
    try:
        return math.exp(loss)
    except OverflowError:
        return math.inf


def measure_name(causal: bool) -> str:
    """What exp(loss) is called. A cloze model's factors are not those of the chain rule."""
    return "perplexity" if causal else "pseudo-perplexity"


def measure_key(causal: bool) -> str:
    """The same, as a key of JSON."""
    return measure_name(causal).replace("-", "_")


def mean_loss(log_probs: np.ndarray) -> float:
    """The cross-entropy, -mean(log p), in nats a token; NaN if there are no tokens."""
    return 0.0 - float(log_probs.mean(dtype=np.float64)) if len(log_probs) else math.nan


def _tiny_number(log_prob: float) -> str:
    """A probability from its logarithm, even one too small for a float."""
    if not -math.inf < log_prob < -700:
        return number(math.exp(log_prob))
    exponent, rest = divmod(log_prob / math.log(10), 1)
    return f"{10**rest:.3f}e{exponent:.0f}"


class Prediction(NamedTuple):
    token: str
    probability: float


@dataclass(frozen=True)
class _Loss:
    """A loss in nats a token, and the figures that follow from it."""

    loss: float
    causal: bool

    @property
    def bits(self) -> float:
        return self.loss / math.log(2)

    @property
    def measure(self) -> str:
        return measure_key(self.causal)

    @property
    def perplexity(self) -> float:
        if not self.causal:
            raise AttributeError("a cloze model has a pseudo_perplexity, not a perplexity")
        return perplexity_of(self.loss)

    @property
    def pseudo_perplexity(self) -> float:
        if self.causal:
            raise AttributeError("a causal model has a perplexity, not a pseudo_perplexity")
        return perplexity_of(self.loss)

    def _figures(self) -> dict[str, float]:
        return {self.measure: perplexity_of(self.loss), "loss": self.loss, "bits": self.bits}


@dataclass(frozen=True)
class Impossible:
    """The first prediction of probability zero, which makes the perplexity infinite."""

    ngram: list[str]  # the history that the model used, then the token
    line: int


@dataclass(frozen=True)
class Evaluation(_Loss):
    """A model's loss on a text, with the conventions behind it."""

    tokens: int  # predictions made
    unknown: int  # how many of them were the unknown token
    loss_without_unknown: float
    bytes: int  # of the text in UTF-8, whatever its tokens are
    spelling_bits: float  # for what the tokens leave out, in the code of lm/text/spelling.py
    text: str
    conventions: dict[str, Any]
    impossible: Impossible | None = None
    training_data: bool = False  # whether the model has learnt from most of the text

    def __repr__(self) -> str:
        figure = f"{self.measure} {perplexity_of(self.loss):.2f}, loss {self.loss:.4f}"
        text = self.text + " (training data)" * self.training_data
        return f"<{figure} on {text}: {self.tokens:,} tokens, {self.unknown:,} unknown>"

    @property
    def unknown_rate(self) -> float:
        return self.unknown / self.tokens

    @property
    def bits_per_byte(self) -> float:
        """The length of a code for the text, over its size. For a cloze model, a pseudo-length."""
        return (self.bits * self.tokens + self.spelling_bits) / max(self.bytes, 1)

    def to_dict(self) -> dict[str, Any]:
        known = _Loss(self.loss_without_unknown, self.causal)._figures()
        report = {
            **self._figures(),
            "pseudo_" * (not self.causal) + "bits_per_byte": self.bits_per_byte,
            "bytes": self.bytes,
            "spelling_bits": self.spelling_bits,
            "tokens": self.tokens,
            "unknown": self.unknown,
            "unknown_rate": self.unknown_rate,
            **{f"{name}_without_unknown": value for name, value in known.items()},
            "text": self.text,
            "training_data": self.training_data,
            "conventions": self.conventions,
        }
        return report | ({"impossible": vars(self.impossible)} if self.impossible else {})


@dataclass(frozen=True)
class TokenScore:
    token: str  # as typed, even if the model reads it as the unknown token
    position: int
    log_prob: float
    unknown: bool

    @property
    def probability(self) -> float:
        return math.exp(self.log_prob)

    @property
    def surprisal(self) -> float:
        """-log2 p, in bits."""
        return 0.0 - self.log_prob / math.log(2)

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"probability": self.probability, "surprisal": self.surprisal}


@dataclass(frozen=True)
class Score(_Loss):
    """A sentence, token by token. For a causal model, the factors of the chain rule."""

    text: str
    tokens: list[TokenScore]
    kind: str = "word"  # of token

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        table = self.table()
        if len(self.tokens) > MOST_ROWS:
            table = replace(table, rows=[])
        return Passage("", self.spans()).html() + table.html()

    def spans(self) -> list[Span]:
        """The tokens, shaded by their surprisal."""
        shown = Tokeniser(self.kind).legible(t.token for t in self.tokens)
        pairs = zip(shown, self.tokens, strict=True)
        return [span(token, self.kind, shade(t.surprisal), t.unknown) for token, t in pairs]

    def table(self) -> Table:
        rows = [
            [
                show_token(t.token) + " (unknown)" * t.unknown,
                number(t.probability),
                f"{t.surprisal:.2f}",
            ]
            for t in self.tokens
        ]
        # A cloze model's factors don't multiply to the probability of anything.
        total = ["all", _tiny_number(self.log_prob), f"{self.bits * len(rows):.2f}"]
        notes = [f"{measure_name(self.causal)} {number(perplexity_of(self.loss))}"]
        headers = ["token", "probability", "surprisal (bits)"]
        return Table(headers, rows, total=total if self.causal else None, notes=notes)

    @property
    def log_prob(self) -> float:
        return math.fsum(token.log_prob for token in self.tokens)

    @property
    def probability(self) -> float:
        return math.exp(self.log_prob)

    def to_dict(self) -> dict[str, Any]:
        # A cloze model's factors don't multiply to the probability of anything.
        prefix = "" if self.causal else "pseudo_"
        return {
            "text": self.text,
            f"{prefix}probability": self.probability,
            f"{prefix}log_prob": self.log_prob,
            **self._figures(),
            "tokens": [token.to_dict() for token in self.tokens],
        }


@dataclass(frozen=True)
class Continuation:
    """One result of a beam search."""

    text: str  # the prefix and what follows it
    tokens: list[str]  # what follows it
    log_prob: float  # of what follows, given the prefix

    @property
    def probability(self) -> float:
        return math.exp(self.log_prob)
