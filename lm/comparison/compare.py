"""`lm.compare`: a table of models against texts."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any

from lm.comparison.alignment import Models, by_name, check_vocabularies, read_for_all
from lm.errors import UserError
from lm.inference.results import Evaluation, perplexity_of
from lm.models.base import LanguageModel
from lm.tables import Table, number
from lm.text import Source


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


@dataclass(frozen=True)
class Comparison:
    """Models, best first. Beside causal models, cloze models come last and have no rank."""

    entries: list[Entry]

    def rank(self, entry: Entry) -> int | None:
        if not entry.ranked or entry.model.causal != self.entries[0].model.causal:
            return None
        rivals = (other for other in self.entries if other.model.causal == entry.model.causal)
        return 1 + sum(other.loss < entry.loss for other in rivals)

    def table(self) -> Table:
        first = self.entries[0]
        headers = ["rank", "name", "model", "unit", "parameters", *(r.text for r in first.results)]
        blank = [""] * 3
        rows = [
            *map(self._row, self.entries),
            ["", "predictions", *blank, *(f"{r.tokens:,}" for r in first.results)],
            ["", "unknown", *blank, *(f"{r.unknown_rate:.2%}" for r in first.results)],
        ]
        vocabulary = first.model.vocabulary
        notes = [f"Perplexity per {vocabulary.kind}, V = {len(vocabulary):,}; lower is better."]
        if not all(entry.model.causal for entry in self.entries):
            notes.append(
                "A pseudo-perplexity sees both sides, and is not ranked with perplexities."
            )
        if len(first.ranked) < len(first.results):
            notes.append("A text that any of the models was trained on doesn't count for the rank.")
        return Table(headers, rows, left=4, notes=notes)

    def _row(self, entry: Entry) -> list[str]:
        model, mark = entry.model, "" if entry.model.causal else "(pseudo) "
        about = [entry.name, model.name, model.unit, f"{model.parameter_count:,}"]
        figures = [
            mark + "(training data) " * r.training_data + number(perplexity_of(r.loss))
            for r in entry.results
        ]
        return [str(self.rank(entry) or "-"), *about, *figures]

    def __repr__(self) -> str:
        return str(self.table())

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
        return {"texts": [result.text for result in self.entries[0].results], "models": models}


def compare(
    models: Models,
    on: str | os.PathLike[str] | Sequence[Source],
    *,
    split: str | None = None,
    encoding: str = "utf-8",
) -> Comparison:
    """Evaluate models (or their files) that have the same vocabulary, on one text or several."""
    named = by_name(models)
    sources = [on] if isinstance(on, str | os.PathLike) else list(on)
    if not named or not sources:
        raise UserError("a comparison needs at least one model and one text")
    check_vocabularies(named, "compare")
    readings = [read_for_all(named, source, split, encoding) for source in sources]
    results = {name: [m.evaluate(texts[name]) for texts in readings] for name, m in named.items()}
    columns = zip(*results.values(), strict=True)
    fresh = [not any(result.training_data for result in column) for column in columns]
    entries = [
        Entry(name, model, results[name], list(compress(results[name], fresh)))
        for name, model in named.items()
    ]
    if any(fresh):
        entries.sort(key=lambda entry: entry.loss)
    return Comparison(sorted(entries, key=lambda entry: not entry.model.causal))
