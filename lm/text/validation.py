"""Giving a dataset a text to validate on, where the user has named none."""

from dataclasses import replace

import numpy as np

from lm.errors import UserError
from lm.text.datasets import Dataset
from lm.text.encoded import Text
from lm.text.hashing import hash_pieces, line_cuts
from lm.text.spelling import unknown_bits
from lm.text.splitting import split
from lm.text.tokens import UNKNOWN

FEWEST_TOKENS = 100  # that are held out by default: a loss on fewer would pick weights by luck


def hold_out(dataset: Dataset, share: float | None) -> Dataset:
    """The dataset with a text to validate on, if it can spare one. `share` is --holdout."""
    text = dataset.train
    if dataset.valid is not None and share:
        raise UserError(f"--holdout has no use: {dataset.valid.name} is there to validate on")
    if dataset.valid is not None or share == 0:
        return dataset
    spare = len(text) if dataset.spare is None else int(dataset.spare.sum())
    if share and not spare:
        raise UserError(
            f"{text.name} is too short to have a part that no subword is learnt from. "
            "Give --valid, or --holdout"
        )
    if share:
        return split_dataset(dataset, share)
    # A tenth of a small text, and less of a larger one.
    size = min(len(text) / 10, max(len(text) / 20, 10_000), 100_000)
    if min(size, spare) >= FEWEST_TOKENS:
        return split_dataset(dataset, size / len(text))
    return replace(dataset, valid=text) if _every_line_repeats(text) else dataset


def _every_line_repeats(text: Text) -> bool:
    """Such a text is an exercise that a model is meant to memorise, so it is scored on itself."""
    _, copies = np.unique(hash_pieces(text.ids, line_cuts(text.ids)), return_counts=True)
    return bool(copies.min() > 1)


def split_dataset(dataset: Dataset, share: float) -> Dataset:
    """Make about `share` of the training text the validation text.

    The vocabulary stays, so that all models of one text compare. But it has seen the held-out part,
    so a token there becomes unknown if the rest alone has it too rarely to keep it.
    """
    vocabulary = dataset.vocabulary
    train, valid = split(dataset.train, share, dataset.spare)
    rare = train.counts(len(vocabulary)) < dataset.min_count
    rare[: UNKNOWN + 1] = False
    if vocabulary.unknown_ids and rare.any():
        bits = np.zeros(len(vocabulary))
        bits[rare] = [
            unknown_bits(vocabulary.tokens[i], vocabulary.tokeniser) for i in rare.nonzero()[0]
        ]
        if valid.spelling:
            valid.spelling.charge(0, bits[valid.ids])
        valid = replace(valid, ids=np.where(rare[valid.ids], np.int32(UNKNOWN), valid.ids))
    return replace(dataset, train=train, valid=valid, spare=None)
