"""Lining several models up on the same tokens, which `compare` and `mix` both need."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from lm.loading import load
from lm.models.base import LanguageModel
from lm.options import flag
from lm.text import FilePath, Reading, Source, Text, load_texts

Models = Iterable[LanguageModel | FilePath] | Mapping[str, LanguageModel | FilePath]

SHARE_ONE = "To share one, run `lm vocab TEXT... -o FILE`, and train each model with --vocab FILE"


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


def vocabularies_differ(models: Mapping[str, LanguageModel]) -> str | None:
    """How two of the models predict different tokens, if any do."""
    (first_name, first), *others = models.items()
    for name, model in others:
        if difference := _difference(first, model):
            return f"the vocabularies of {first_name} and {name} differ ({difference})"
    return None


def _difference(a: LanguageModel, b: LanguageModel) -> str | None:
    if a.markers != b.markers:
        return "one is a table with no sentence markers"
    rules, other_rules = (vars(model.vocabulary.tokeniser) for model in (a, b))
    for rule, value in rules.items():
        if value != other_rules[rule] and isinstance(value, tuple):
            return "their subwords were learnt apart"
        if value != other_rules[rule] and rule == "line_tokens":
            return "only one has line ends among its tokens"
        if value != other_rules[rule]:
            name = "--tokens" if rule == "kind" else flag(rule)
            return f"{name}: {value} against {other_rules[rule]}"
    if unshared := set(a.vocabulary.tokens) ^ set(b.vocabulary.tokens):
        sizes = f"{len(a.vocabulary):,} types against {len(b.vocabulary):,}"
        return f"{sizes}; only one has {min(unshared)!r}"
    return None


def read_for_all(
    models: Mapping[str, LanguageModel], source: Source, split: str | None, reading: Reading
) -> dict[str, Text]:
    """The text as each model reads it, in its own tokens and its own unit."""
    ways = [(model.vocabulary, model.unit) for model in models.values()]
    distinct = [way for i, way in enumerate(ways) if way not in ways[:i]]
    texts = load_texts(source, distinct, split, reading)
    return {name: texts[distinct.index(way)] for name, way in zip(models, ways, strict=True)}


def units_differ(texts: Mapping[str, Text]) -> str | None:
    """How models with one vocabulary still predict different tokens of a text, if they do."""
    by_unit = {text.unit: text for text in texts.values()}
    if len(by_unit) == 1:
        return None
    lines, stream = by_unit["line"], by_unit["stream"]
    assert lines.vocabulary and stream.vocabulary
    if np.array_equal(stream.vocabulary.ids_of(lines.vocabulary.tokens)[lines.ids], stream.ids):
        return None
    return (
        f"the models predict different tokens of {lines.name}: {len(lines):,} by line, "
        f"which skips blank lines, and {len(stream):,} as a stream"
    )
