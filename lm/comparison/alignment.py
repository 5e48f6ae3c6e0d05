"""Lining several models up on the same tokens, which `compare` and `mix` both need."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from lm.errors import UserError
from lm.loading import load
from lm.models.base import LanguageModel
from lm.options import flag
from lm.text import FilePath, Source, Text, load_texts

Models = Iterable[LanguageModel | FilePath] | Mapping[str, LanguageModel | FilePath]


def by_name(models: Models) -> dict[str, LanguageModel]:
    """Load those that are files. A model is named by its key, its file or else its family."""
    if isinstance(models, str | os.PathLike | LanguageModel):
        models = [models]
    if isinstance(models, Mapping):
        return {name: m if isinstance(m, LanguageModel) else load(m) for name, m in models.items()}
    named: dict[str, LanguageModel | FilePath] = {}
    used: Counter[str] = Counter()
    for model in models:
        name = model.name if isinstance(model, LanguageModel) else os.fspath(model)
        used[name] += 1
        named[name if used[name] == 1 else f"{name} ({used[name]})"] = model
    return by_name(named)


def check_vocabularies(models: Mapping[str, LanguageModel], job: str) -> None:
    """Refuse models that predict different tokens: a smaller vocabulary lowers perplexity."""
    (first_name, first), *others = models.items()
    for name, model in others:
        if difference := _difference(first, model):
            raise UserError(
                f"cannot {job} {first_name} and {name}: their vocabularies differ ({difference}). "
                "Train both on the same text, with the same text options"
            )


def _difference(a: LanguageModel, b: LanguageModel) -> str | None:
    if a.markers != b.markers:
        return "one is a table with no sentence markers"
    rules, other_rules = (dataclasses.asdict(m.vocabulary.tokeniser) for m in (a, b))
    for rule, value in rules.items():
        if value != other_rules[rule]:
            name = {"kind": "--tokens", "line_tokens": "line ends as tokens"}.get(rule, flag(rule))
            return f"{name}: {value} against {other_rules[rule]}"
    if unshared := set(a.vocabulary.tokens) ^ set(b.vocabulary.tokens):
        sizes = f"{len(a.vocabulary):,} types against {len(b.vocabulary):,}"
        return f"{sizes}; only one has {min(unshared)!r}"
    return None


def read_for_all(
    models: Mapping[str, LanguageModel], source: Source, split: str | None, encoding: str
) -> dict[str, Text]:
    """The text as each model reads it, in its own unit. All must find the same tokens in it."""
    vocabulary = next(iter(models.values())).vocabulary
    units = {model.unit for model in models.values()}
    texts = load_texts(source, vocabulary, sorted(units), split, encoding)
    first, *others = texts.values()
    if any(not np.array_equal(first.ids, other.ids) for other in others):
        raise UserError(
            f"the models predict different tokens of {first.name}: {len(texts['line']):,} by line, "
            f"which skips blank lines, and {len(texts['stream']):,} as a stream. "
            "Train them with the same --unit"
        )

    def renumbered(model: LanguageModel) -> Text:
        own = model.vocabulary.ids_of(vocabulary.tokens)
        return dataclasses.replace(
            texts[model.unit], ids=own[first.ids], vocabulary=model.vocabulary
        )

    return {name: renumbered(model) for name, model in models.items()}
