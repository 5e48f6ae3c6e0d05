"""The split and vocabulary of lm 0.1, which the runs and studies that it saved go on with.

It held out the end of a text, and a vocabulary of bytes had only those of the text.
"""

from dataclasses import replace

import numpy as np

from lm.text import UNKNOWN, Dataset, Text, Vocabulary

PARTS = 10  # of the held-out size, that are compared with one another
FEWEST_TOKENS = 1000  # in a part, for its frequencies to mean anything


def hold_out(dataset: Dataset, share: float | None, V: int) -> Dataset:
    """`V` is the size that the vocabulary had. The bytes that it lacked have the highest ids."""
    vocabulary, train, valid = dataset.vocabulary, dataset.train, dataset.valid
    if vocabulary.kind == "byte":
        vocabulary = Vocabulary(vocabulary.tokens[:V], vocabulary.tokeniser)
        train, valid = _within(train, vocabulary), valid and _within(valid, vocabulary)
    if valid is None and share != 0 and len(train) > 1:
        train, valid = train.split_end(share) if share else _default_split(train, len(vocabulary))
    return Dataset(vocabulary, train, valid)


def _within(text: Text, vocabulary: Vocabulary) -> Text:
    ids = np.where(text.ids < len(vocabulary), text.ids, np.int32(UNKNOWN))
    return replace(text, ids=ids, vocabulary=vocabulary)


def _default_split(text: Text, V: int) -> tuple[Text, Text]:
    # A tenth of a small text, and less of a larger one.
    size = min(len(text) / 10, max(len(text) / 20, 10_000), 100_000)
    odd = _odd_end(text, int(size), V)
    if not odd:
        return text.split_end(size / len(text))
    # An end unlike the rest, such as a licence, is left out of both parts.
    body, end = text.split_end(odd / len(text))
    train, valid = body.split_end(size / len(body))
    return train, replace(valid, name=f"the passage before {end.name}")


def _odd_end(text: Text, size: int, V: int) -> int:
    """How many tokens at the end have frequencies far from those of the text before them."""
    if size < FEWEST_TOKENS:
        return 0
    parts = text.ids[-PARTS * size :].reshape(PARTS, size)
    frequencies = np.array([np.bincount(part, minlength=V) for part in parts]) / size
    distances = np.abs(frequencies - frequencies.mean(axis=0)).sum(axis=1) / 2
    usual = np.median(distances)
    odd = int((distances > max(1.5 * usual, usual + 0.06))[::-1].argmin())  # parts in a row
    if not odd:
        return 0
    # The change may lie in the part before those: find where tokens start to favour the odd side.
    after, before = frequencies[-odd:].mean(axis=0), frequencies[: -odd - 1].mean(axis=0)
    evidence = np.log((after + 1 / size) / (before + 1 / size))[parts[-odd - 1]]
    return odd * size + int(evidence[::-1].cumsum().argmax()) + 1
