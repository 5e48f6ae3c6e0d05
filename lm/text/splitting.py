"""Holding out part of a text, so that it stands in for text that a model has never seen.

The text is cut into pieces: lines, or in a stream passages. Those with the smallest hashes are held
out. So they come from all over the file, even a sorted one, and copies fall on the same side.
"""

import dataclasses

import numpy as np

from lm.errors import UserError
from lm.text.datasets import Dataset
from lm.text.encoded import LONG_LINE, Text
from lm.text.hashing import hash_pieces, hash_windows, line_cuts
from lm.text.tokens import BOUNDARY, UNKNOWN

FEWEST_TOKENS = 100  # that are held out by default: a loss on fewer would pick weights by luck
PASSAGES = 20  # about how many are held out of a stream; each cut joins unrelated text
LONGEST_PASSAGE = 2000  # tokens, on average
WINDOW = 16  # the tokens that decide whether a passage ends among them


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
    return dataclasses.replace(dataset, valid=text) if _every_line_repeats(text) else dataset


def _every_line_repeats(text: Text) -> bool:
    """Such a text is an exercise that a model is meant to memorise, so it is scored on itself."""
    _, copies = np.unique(hash_pieces(text.ids, line_cuts(text.ids)), return_counts=True)
    return bool(copies.min() > 1)


def split_dataset(dataset: Dataset, share: float) -> Dataset:
    """Make about `share` of the training text the validation text.

    The vocabulary stays, so that all models of one text compare. But it has seen the held-out part,
    so a token there becomes unknown if the rest alone has it too rarely to keep it.
    """
    train, valid = split(dataset.train, share)
    if dataset.vocabulary.kind != "byte":  # no byte is unknown
        counts = train.counts(len(dataset.vocabulary))
        known = (counts[valid.ids] >= dataset.min_count) | (valid.ids == BOUNDARY)
        valid = dataclasses.replace(valid, ids=np.where(known, valid.ids, np.int32(UNKNOWN)))
    return dataclasses.replace(dataset, train=train, valid=valid)


def split(text: Text, share: float) -> tuple[Text, Text]:
    """The text without about `share` of it, and that share. Both keep the order of the text."""
    size = share * len(text)
    cuts = _cuts(text, size)
    _, kinds = np.unique(hash_pieces(text.ids, cuts), return_inverse=True)
    tokens = np.bincount(kinds, np.diff(cuts))  # in all copies of a piece, in order of hash
    copies = np.bincount(kinds)
    # Train on a piece that recurs very often, and on one so large that it would decide the loss.
    tokens[(copies > 4 * np.median(copies)) | (tokens > size / 2)] = 0
    taken = (tokens > 0) & (np.cumsum(tokens) - tokens / 2 <= size)
    if tokens[taken].sum() < size / 2 or taken.all():  # too few distinct pieces to choose among
        return text.split_end(share)
    held = taken[kinds]
    return _part(text, cuts, ~held, text.name), _part(text, cuts, held, f"{text.name} (held out)")


def _cuts(text: Text, size: float) -> np.ndarray:
    """Where each piece starts, and then where the text ends.

    This is content-defined chunking: a passage starts where the hash of the next few tokens is a
    multiple of `span`, and so at the same places in every copy.
    """
    span = int(np.clip(size / PASSAGES, WINDOW, LONGEST_PASSAGE))
    opening = next(hash_windows(text.ids[:WINDOW], WINDOW))[0]  # where a second copy would start
    chosen = [(h % span == 0) | (h == opening) for h in hash_windows(text.ids, WINDOW)]
    starts, lines = np.flatnonzero(np.concatenate(chosen)), line_cuts(text.ids)
    line = lines.searchsorted(starts, "right") - 1
    enormous = np.diff(lines)[line] > max(size / 2, LONG_LINE)  # only such a line is ever cut
    starts = np.where(enormous, starts, lines[line])
    return np.union1d(starts, lines if text.unit == "line" else [0, len(text)])


def _part(text: Text, cuts: np.ndarray, kept: np.ndarray, name: str) -> Text:
    lengths = np.diff(cuts)
    ids = text.ids[np.repeat(kept, lengths)]
    if text.unit == "line" and ids[-1] != BOUNDARY:
        ids = np.append(ids, np.int32(BOUNDARY))
    line_ends = text.line_ends
    if line_ends is not None:  # messages still name the lines of the file
        line_ends = np.interp(line_ends, cuts, np.cumsum(np.insert(lengths * kept, 0, 0)))
    return dataclasses.replace(text, ids=ids, name=name, line_ends=line_ends)
