"""Linear interpolation of whole models."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from lm.errors import UserError
from lm.models.base import LanguageModel, ModelFile, NeuralModel
from lm.models.base.model_file import Arrays
from lm.options import BaseOptions, option
from lm.text import BOUNDARY, Text


@dataclass(frozen=True)
class MixtureOptions(BaseOptions):
    weights: tuple[float, ...] = option(
        (), "one weight for each model, in place of fitting them", minimum=0
    )


class Mixture(LanguageModel):
    """A weighted sum of causal models that know the same tokens. Build one with `lm.mix`.

    Each part keeps its own unit, and its own numbering of the tokens. With no weights, all count
    the same.
    """

    name = "mixture"
    equation = "p(w | h) = Σ_k λ_k p_k(w | h)"
    Options = MixtureOptions

    def __init__(self, parts: Sequence[LanguageModel], weights: Sequence[float] = ()) -> None:
        shares = np.array(MixtureOptions(tuple(weights)).weights or [1.0] * len(parts))
        if len(shares) != len(parts) or not shares.any():
            raise UserError(f"--weights needs {len(parts)} values, one for each model, not all 0")
        self.parts, self.weights = list(parts), shares / shares.sum()
        unit = "line" if all(part.unit == "line" for part in parts) else "stream"
        super().__init__(parts[0].vocabulary, unit, MixtureOptions(tuple(self.weights)))
        self.markers = parts[0].markers
        self.deficient = any(part.deficient for part in parts)
        with np.errstate(divide="ignore"):
            self._log_weights = np.log(self.weights)
        # For each part, its id for each of the mixture's tokens.
        self._own_ids = [part.vocabulary.ids_of(self.vocabulary.tokens) for part in parts]

    def log_probs_of_parts(self, text: Text) -> np.ndarray:
        """log p_k of each token of the text: (parts, len(text))."""
        # A model of lines needs the last line to end, which in a stream it may not.
        ids = text.ids if text.ids[-1] == BOUNDARY else np.append(text.ids, np.int32(BOUNDARY))
        texts = self._for_parts(dataclasses.replace(text, ids=ids))
        return np.array([part.log_probs(own)[: len(text)] for part, own in texts])

    def _for_parts(self, text: Text) -> Iterator[tuple[LanguageModel, Text]]:
        for part, own in zip(self.parts, self._own_ids, strict=True):
            yield part, Text(own[text.ids], part.unit, text.name, text.line_ends, part.vocabulary)

    def has_learnt(self, text: Text) -> bool:
        return any(part.has_learnt(own) for part, own in self._for_parts(text))

    def require_audit(self) -> None:
        for part in self.parts:
            part.require_audit()

    def weights_checksum(self) -> str:
        return " ".join(part.weights_checksum() for part in self.parts)

    def log_probs(self, text: Text) -> np.ndarray:
        return self.combine(self.log_probs_of_parts(text))

    def expect(self, steps: int, rows: int = 1) -> None:
        for part in self.parts:
            part.expect(steps, rows)

    def compile_summary(self) -> dict[str, Any]:
        neural = [part for part in self.parts if isinstance(part, NeuralModel | Mixture)]
        return (neural or self.parts)[0].compile_summary()

    def start(self) -> list[Any]:
        return [part.start() for part in self.parts]

    def prefill(self, ids: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        parts = zip(self.parts, self._own_ids, strict=True)
        return self._mix([part.prefill(own[ids]) for part, own in parts])

    def advance(self, state: list[Any], ids: np.ndarray) -> tuple[np.ndarray, list[Any]]:
        parts = zip(self.parts, state, self._own_ids, strict=True)
        return self._mix([part.advance(before, own[ids]) for part, before, own in parts])

    def _mix(self, results: list[tuple[np.ndarray, Any]]) -> tuple[np.ndarray, list[Any]]:
        """From each part's log-probabilities and state to the mixture's."""
        each, states = zip(*results, strict=True)
        log_probs = [rows[:, own] for rows, own in zip(each, self._own_ids, strict=True)]
        return self.combine(np.array(log_probs)), list(states)

    def select(self, state: list[Any], rows: np.ndarray) -> list[Any]:
        return [part.select(own, rows) for part, own in zip(self.parts, state, strict=True)]

    def combine(self, log_probs: np.ndarray) -> np.ndarray:
        """log Σ_k λ_k p_k, from (parts, ...) to (...)."""
        return np.logaddexp.reduce((log_probs.T + self._log_weights).T)

    def blocks(self) -> dict[str, tuple[int, ...]]:
        numbered = enumerate(self.parts, 1)
        return {f"{k}.{p.name}.{name}": s for k, p in numbered for name, s in p.blocks().items()}

    def describe(self) -> dict[str, Any]:
        return {"parts": [part.name for part in self.parts]}

    def arrays(self) -> Arrays:
        return {}  # each part saves its own

    def to_file(self) -> ModelFile:
        return dataclasses.replace(super().to_file(), parts=[p.to_file() for p in self.parts])

    @classmethod
    def from_parts(cls, file: ModelFile, parts: Sequence[LanguageModel]) -> Self:
        """Rebuild a mixture from its file, once the parts in that file are rebuilt."""
        model = cls(parts, file.options["weights"])
        model.record = file.record
        return model
