"""Pictures of what a model has learnt.

Each kind is a module with `Options` and `draw`. Those that look inside a network all read its
values with probe.py. They load on first use, since matplotlib takes a while.
"""

import importlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from lm.comparison.alignment import Models, by_name
from lm.errors import UserError
from lm.models.base import LanguageModel
from lm.options import specs, split_options, suggest
from lm.text.reading import as_lines
from lm.text.sources import Reading, open_source

if TYPE_CHECKING:
    from lm.plots.figure import Plot


class Kind(NamedTuple):
    summary: str
    text: Literal["needed", "optional", "none"]
    several: bool = False  # whether it takes several models


KINDS = {
    "curves": Kind("the losses of one or more runs of training", "none", several=True),
    "embeddings": Kind("a map of the commonest words, or of those of TEXT", "optional"),
    "surprisal": Kind("TEXT coloured by each model's surprisal", "needed", several=True),
    "units": Kind("a text coloured by hidden units, and the telling ones found", "optional"),
    "gates": Kind("a recurrent network's gates as it reads TEXT", "needed"),
    "attention": Kind("each head's attention over TEXT", "needed"),
    "filters": Kind("the n-grams that excite filters, and who wins the pooling", "optional"),
    "saliency": Kind("the gradient of TEXT's last token by each before it", "needed", several=True),
}


def module_of(kind: str) -> ModuleType:
    if not isinstance(kind, str) or kind not in KINDS:
        hint = suggest(str(kind), KINDS)
        raise UserError(f"there is no plot {kind!r}.{hint} The kinds are {', '.join(KINDS)}")
    return importlib.import_module(f"lm.plots.{kind}")


def plot(
    kind: str,
    models: Models | LanguageModel | str | Path,
    text: str | Path | Iterable[str] | None = None,
    *,
    title: str | None = None,
    **keywords: Any,
) -> "Plot":
    """Draw a picture of a model: a matplotlib Figure, with `save(path)` and its `values`.

    kind:   curves, embeddings, surprisal, units, gates, attention, filters or saliency.
    models: a model or its file. For curves, surprisal and saliency, also a list or a dict of them.
    text:   a string, a list of lines, or the Path of a file.
    The keywords are the flags of `lm plot KIND`.
    """
    module, (_, takes_text, several) = module_of(kind), KINDS[kind]
    reading, own = reading_of(keywords), specs(module.Options)
    keywords = {k: v for k, v in keywords.items() if k in own or k not in specs(Reading)}
    (options,) = split_options(keywords, module.Options, owner=f"plot {kind}")
    if text is not None and takes_text == "none":
        raise UserError(f"plot {kind} takes no text")
    if text is None and takes_text == "needed":
        raise UserError(f"plot {kind} needs a text")
    if isinstance(text, Path):
        text = "".join(open_source(text, reading, None)[1])
    elif text is not None and not isinstance(text, str):
        text = as_lines(text)
    named = _shortened(by_name(models))  # type: ignore[arg-type]
    if len(named) != 1 and not (named and several):
        raise UserError(f"plot {kind} takes one model{' or more' * several}, not {len(named)}")
    drawn = module.draw(named if several else next(iter(named.values())), text, options)
    return drawn.finished(title)


def reading_of(keywords: Mapping[str, Any]) -> Reading:
    """How files are read: the one to show, and the one to search."""
    return Reading(**{name: keywords[name] for name in specs(Reading) if name in keywords})


def training_curves(model: LanguageModel) -> "Plot":
    """A matplotlib Figure of the loss against the step: `plot("curves", model)`."""
    return plot("curves", model)


def _shortened(named: Mapping[str, LanguageModel]) -> dict[str, LanguageModel]:
    """Names without folders and ".safetensors", if they still differ."""
    names = [str(name) for name in named]
    short = [Path(name).stem if name.endswith(".safetensors") else name for name in names]
    return dict(zip(short if len(set(short)) == len(names) else names, named.values(), strict=True))
