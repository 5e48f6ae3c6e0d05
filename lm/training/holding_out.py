"""How much of a text to validate on, when the user names no other."""

import dataclasses

import numpy as np

from lm.errors import UserError
from lm.text import Dataset, Text, split_dataset
from lm.text.hashing import hash_pieces, line_cuts

FEWEST_TOKENS = 100  # that are held out by default: a loss on fewer would pick weights by luck


def hold_out(dataset: Dataset, share: float | None) -> Dataset:
    """The dataset with a text to validate on, if it can spare one. `share` is --holdout."""
    text = dataset.train
    if dataset.valid is not None and share:
        raise UserError(f"--holdout has no use: {dataset.valid.name} is there to validate on")
    if dataset.valid is not None or share == 0:
        return dataset
    if share:
        return split_dataset(dataset, share)
    # A tenth of a small text, and less of a larger one.
    size = min(len(text) / 10, max(len(text) / 20, 10_000), 100_000)
    if size >= FEWEST_TOKENS:
        return split_dataset(dataset, size / len(text))
    return dataclasses.replace(dataset, valid=text) if _is_a_drill(text) else dataset


def _is_a_drill(text: Text) -> bool:
    """Whether every line is repeated, as in an exercise that a model is meant to learn by heart."""
    _, copies = np.unique(hash_pieces(text.ids, line_cuts(text.ids)), return_counts=True)
    return bool(copies.min() > 1)
