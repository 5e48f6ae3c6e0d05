"""Starting from something: a trained model (--init) or word vectors (--embeddings); --freeze."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.loading import Family, Vocab, find_vocabulary, load
from lm.loading.vectors import Vectors, read_vectors
from lm.models import NeuralModel
from lm.models.base import LanguageModel, Settings
from lm.options import show_option, specs, split_options, suggest
from lm.tables import brief_list
from lm.text import Dataset, Source, load_dataset
from lm.training.settings import option_groups

MANY_UNKNOWN = 0.1  # a share of a new text that deserves a warning

log = logging.getLogger("lm")


@dataclass(frozen=True)
class Pretrained:
    """What a new model is made from. With neither a model nor vectors, it starts at random."""

    model: NeuralModel | None = None
    vectors: Vectors = field(default_factory=dict)
    settings: Settings = field(default_factory=dict)  # that follow, unless the user gives others

    def fixed(self) -> Settings:
        """The settings that a search must leave alone."""
        return {name: value for name, value in self.settings.items() if not _may_change(name)}

    def build(self, family: type[NeuralModel], data: Dataset, options: Any) -> NeuralModel:
        if self.model is not None:
            arrays = self.model.arrays()
            model = family.from_arrays(data.vocabulary, data.train.unit, options, arrays)
            model.fingerprint = self.model.fingerprint  # what that learnt from is training data too
            return model
        model = family.for_text(data.vocabulary, data.train, options)
        if self.vectors:
            _set_embeddings(model, self.vectors)
        return model


def read_inputs(
    family: Family,
    text: Source | Dataset,
    valid: Source,
    vocab: Vocab,
    given: Settings,
    strict: bool,
) -> tuple[Dataset, Pretrained]:
    """The texts, and what the model starts from. One to fine-tune says how the texts are read."""
    reading, _, training = split_options(given, *option_groups(family), owner=family.name)
    init, vocabulary = _load_init(family, given), find_vocabulary(vocab, reading)
    if init is not None:
        if vocabulary not in (None, init.vocabulary):
            raise UserError(f"{given['init']} keeps its own vocabulary, and --vocab is another")
        vocabulary, reading = init.vocabulary, reading.replace(unit=reading.unit or init.unit)
    if not isinstance(text, Dataset):
        text = load_dataset(
            text, reading, valid, family.counted, strict, vocabulary, training.holdout
        )
    if init is not None:
        return text, _from_model(init, text)
    return text, _from_vectors(family, text, given) if "embeddings" in given else Pretrained()


# --init


def _load_init(family: Family, given: Settings) -> NeuralModel | None:
    """The model that `--init` names, if it is of this family and agrees with the other options."""
    if (init := given.get("init")) is None:
        return None
    if "embeddings" in given:
        raise UserError("--init has embeddings of its own, so --embeddings has no use")
    options = {f.name: given[f.name] for f in fields(family.Options) if f.name in given}
    code = {name: value for name, value in options.items() if callable(value)}  # files hold none
    model = init if isinstance(init, LanguageModel) else load(init, family, **code)
    if not isinstance(model, NeuralModel):
        raise UserError(f"{init} is no neural model, so it cannot be trained further. See `lm mix`")
    if type(model).__name__ != family.__name__:
        raise UserError(
            f"{init} is a {model.name} model, not {family.name}: use `lm train {model.name}`"
        )
    own = model.options.to_dict()
    for name, spec in specs(family.Options).items():
        if name in options and name not in code and not _may_change(name):
            value = spec.check(options[name])
            if _values(value) != _values(own[name]):
                raise UserError(
                    f"{init} has {show_option(name, own[name])}, so it cannot be given "
                    f"{show_option(name, value)}. With --init, only dropout and training can change"
                )
    return model


def _may_change(name: str) -> bool:
    """Any other option of a model could change its sizes, or what its weights mean."""
    return name.endswith("dropout")


def _values(value: Any) -> list[Any]:
    """One value for all the layers is the same as that value for each."""
    values = list(value) if isinstance(value, tuple | list) else [value]
    return values[:1] if len(set(values)) == 1 else values


def _from_model(init: NeuralModel, data: Dataset) -> Pretrained:
    data.train.check_vocabulary(init.vocabulary)
    own = {f.name: getattr(init.options, f.name) for f in fields(init.options)}
    return Pretrained(model=init, settings=own)


def warn_about(init: NeuralModel, data: Dataset) -> None:
    """Say how the new text doesn't suit the model that is fine-tuned on it."""
    unknown = data.train.counts(init.V)[init.vocabulary.unknown_ids].sum() / len(data.train)
    chosen_from_it = np.any(data.min_count)  # and so the remedy below has been taken
    if unknown > MANY_UNKNOWN and not chosen_from_it:
        log.warning(
            "%s of %s is unknown to the model, which keeps its vocabulary. For one that covers "
            "both texts, train the first model with `lm vocab` and --vocab",
            f"{unknown:.0%}",
            data.train.name,
        )
    if data.valid and init.has_learnt(data.valid):
        log.warning(
            "the model has already learnt from %s, so that cannot pick the best weights: the last "
            "are kept. Give --valid a fresh text",
            data.valid.name,
        )


# --embeddings


def _from_vectors(family: Family, data: Dataset, given: Settings) -> Pretrained:
    options = specs(family.Options)
    dim = options["dim"].check(given["dim"]) if "dim" in given else None
    vectors = read_vectors(given["embeddings"], data.vocabulary, dim)
    covered = data.train.counts(len(data.vocabulary))[list(vectors)].sum() / len(data.train)
    log.info(
        "%s has vectors for %s of the text",
        given["embeddings"],
        f"{len(vectors):,} of {len(data.vocabulary):,} types, which make {covered:.0%}",
    )
    # Such vectors are far longer than an output layer's should be at first, so they aren't tied.
    settings = {"dim": len(next(iter(vectors.values()))), "tie": False}
    return Pretrained(vectors=vectors, settings={k: v for k, v in settings.items() if k in options})


def _set_embeddings(model: NeuralModel, vectors: Vectors) -> None:
    """A token that has no vector gets a random one, with the mean and the spread of the others."""
    known, M = np.stack(list(vectors.values())), model.embedding_table()
    if M is None or M.shape != (model.V, known.shape[1]):
        shape = (model.V, known.shape[1])
        raise UserError(f"{model.name} has no embeddings M {shape} for --embeddings to fill")
    table = known.mean(axis=0) + known.std() * mg.randn(M.shape, device="cpu").numpy()
    table[list(vectors)] = known
    with mg.no_grad():
        M[...] = table


# --freeze


@contextlib.contextmanager
def frozen(model: NeuralModel, names: Sequence[str]) -> Iterator[None]:
    """A block in which the named parameters get no gradient, so that no optimizer moves them."""
    parameters = dict(model.named_parameters())
    patterns = [pattern for name in names for pattern in name.replace(",", " ").split()]
    paths = {path for pattern in patterns for path in _matching(pattern, list(parameters))}
    held = [parameters[path] for path in paths if parameters[path].requires_grad]
    if held and len(held) == sum(p.requires_grad for p in parameters.values()):
        raise UserError(f"--freeze {','.join(patterns)} leaves nothing to train")
    try:
        for parameter in held:
            parameter.requires_grad = False
        yield
    finally:
        for parameter in held:
            parameter.requires_grad = True


def _matching(pattern: str, paths: list[str]) -> list[str]:
    """The parameter of that name, or those inside it: `layers.1` has `layers.1.up.W`."""
    if found := [p for p in paths if fnmatchcase(p, pattern) or fnmatchcase(p, f"{pattern}.*")]:
        return found
    blocks = list(dict.fromkeys(path.split(".")[0] for path in paths))
    hint = " The embeddings are M." if "M" in blocks and "emb" in pattern else ""
    raise UserError(
        f"--freeze {pattern} names no block.{hint or suggest(pattern, blocks + paths)} "
        f"The model has {brief_list(blocks)}; `lm info` lists their parts"
    )
