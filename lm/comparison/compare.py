"""`lm.compare`: a table of models against texts."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any

from lm.comparison.alignment import (
    SHARE_ONE,
    Models,
    by_name,
    read_for_all,
    units_differ,
    vocabularies_differ,
)
from lm.errors import UserError
from lm.inference.results import Evaluation, perplexity_of
from lm.models.base import LanguageModel
from lm.options import Spec, split_options
from lm.tables import Table, number
from lm.text import Reading, Source, Text

PERPLEXITY, BITS_PER_BYTE = MEASURES = ("perplexity", "bits-per-byte")


@dataclass(frozen=True)
class Entry:
    """One model's results, a text at a time."""

    name: str
    model: LanguageModel
    results: list[Evaluation]
    ranked: list[Evaluation]  # those on the texts that none of the models has learnt from

    @property
    def loss(self) -> float:
        """The mean over the ranked texts, each counting the same. nan if there are none."""
        return fmean(result.loss for result in self.ranked) if self.ranked else math.nan

    @property
    def bits_per_byte(self) -> float:
        """The same mean, of bits per byte."""
        return fmean(result.bits_per_byte for result in self.ranked) if self.ranked else math.nan

    def figure(self, by: str) -> float:
        return self.loss if by == PERPLEXITY else self.bits_per_byte


@dataclass(frozen=True)
class Comparison:
    """Models, best first. Beside causal models, cloze models come last and have no rank."""

    entries: list[Entry]
    by: str = PERPLEXITY
    obstacle: str | None = None  # why perplexities would not compare

    def rank(self, entry: Entry) -> int | None:
        if not entry.ranked or entry.model.causal != self.entries[0].model.causal:
            return None
        rivals = (other for other in self.entries if other.model.causal == entry.model.causal)
        return 1 + sum(other.figure(self.by) < entry.figure(self.by) for other in rivals)

    def table(self) -> Table:
        results, shared = self.entries[0].results, self.obstacle is None
        about = ["rank", "name", "model", *["tokens"] * (not shared), "unit", "parameters"]
        footer = {"predictions": [f"{r.tokens:,}" for r in results]} if shared else {}
        if shared and self.entries[0].model.vocabulary.unknown_ids:
            footer["unknown"] = [f"{r.unknown_rate:.2%}" for r in results]
        if self.by == BITS_PER_BYTE:
            footer["bytes"] = [f"{r.bytes:,}" for r in results]
        blank = [""] * (len(about) - 2)
        rows = [*map(self._row, self.entries), *(["", k, *blank, *v] for k, v in footer.items())]
        headers = [*about, *(result.text for result in results)]
        return Table(headers, rows, left=len(about) - 1, notes=self._notes())

    def _row(self, entry: Entry) -> list[str]:
        model, vocabulary = entry.model, entry.model.vocabulary
        tokens = [f"{len(vocabulary):,} {vocabulary.kind}"] * (self.obstacle is not None)
        about = [entry.name, model.name, *tokens, model.unit, f"{model.parameter_count:,}"]
        return [str(self.rank(entry) or "-"), *about, *map(self._cell, entry.results)]

    def _cell(self, result: Evaluation) -> str:
        marks = "(pseudo) " * (not result.causal) + "(training data) " * result.training_data
        if self.obstacle and result.unknown:
            marks += f"({result.unknown_rate:.1%} unknown) "
        by_perplexity = self.by == PERPLEXITY
        return marks + number(perplexity_of(result.loss) if by_perplexity else result.bits_per_byte)

    def _notes(self) -> list[str]:
        first, vocabulary = self.entries[0], self.entries[0].model.vocabulary
        notes = [f"Perplexity per {vocabulary.noun}, V = {len(vocabulary):,}; lower is better."]
        if self.by == BITS_PER_BYTE:
            notes = [
                "Bits per byte, in which an unknown token pays for its spelling; lower is better."
            ]
        if self.obstacle:
            notes += f"Perplexities would not compare: {self.obstacle}.".rsplit("\n", 1)
        if not all(entry.model.causal for entry in self.entries):
            notes.append("A cloze model sees both sides, and is not ranked with the others.")
        if len(first.ranked) < len(first.results):
            notes.append("A text that any of the models was trained on doesn't count for the rank.")
        return notes

    def __repr__(self) -> str:
        return str(self.table())

    def _repr_html_(self) -> str:
        return self.table().html()

    def markdown(self) -> str:
        return self.table().markdown()

    def latex(self) -> str:
        return self.table().latex()

    def to_dict(self) -> dict[str, Any]:
        models = [
            {
                "rank": self.rank(entry),
                "name": entry.name,
                "model": entry.model.name,
                "parameters": entry.model.parameter_count,
                "results": [result.to_dict() for result in entry.results],
            }
            for entry in self.entries
        ]
        texts = [result.text for result in self.entries[0].results]
        return {"texts": texts, "ranked_by": self.by.replace("-", "_"), "models": models}


def compare(
    models: Models,
    on: str | os.PathLike[str] | Sequence[Source],
    *,
    split: str | None = None,
    by: str | None = None,
    **keywords: Any,
) -> Comparison:
    """Evaluate models (or their files) on one text or several.

    Unless `by` chooses, they are ranked by "perplexity" if all predict the same tokens, and
    otherwise by "bits-per-byte". `keywords` are `encoding`, `field` and `raw`.
    """
    (reading,) = split_options(keywords, Reading, owner="compare")
    by = Spec("by", str, False, True, None, choices=MEASURES).check(by and by.replace("_", "-"))
    named = by_name(models)
    sources = [on] if isinstance(on, str | os.PathLike) else list(on)
    if not named or not sources:
        raise UserError("a comparison needs at least one model and one text")
    readings = [read_for_all(named, source, split, reading) for source in sources]
    obstacle = _obstacle(named, readings)
    by = by or (BITS_PER_BYTE if obstacle else PERPLEXITY)
    if by == PERPLEXITY and obstacle:
        raise UserError(f"cannot compare by perplexity: {obstacle}")
    if by == BITS_PER_BYTE and (tables := [name for name, m in named.items() if not m.markers]):
        raise UserError(
            f"cannot compare: {tables[0]} is a table with no sentence markers, so it has no bits "
            "per byte" + f", and {obstacle}" * bool(obstacle)
        )
    results = {name: [m.evaluate(texts[name]) for texts in readings] for name, m in named.items()}
    columns = zip(*results.values(), strict=True)
    fresh = [not any(result.training_data for result in column) for column in columns]
    entries = [
        Entry(name, model, results[name], list(compress(results[name], fresh)))
        for name, model in named.items()
    ]
    if any(fresh):
        entries.sort(key=lambda entry: entry.figure(by))
    return Comparison(sorted(entries, key=lambda entry: not entry.model.causal), by, obstacle)


def _obstacle(models: dict[str, LanguageModel], readings: list[dict[str, Text]]) -> str | None:
    """Why perplexities would not compare, with the remedy: a smaller vocabulary lowers them."""
    if differ := vocabularies_differ(models):
        return f"{differ}.\n{SHARE_ONE}"
    differ = next(filter(None, map(units_differ, readings)), None)
    return differ and f"{differ}.\nTrain them with the same --unit"
