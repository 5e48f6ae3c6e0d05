"""Which part of a text to validate on, when the user names none."""

import logging

import numpy as np

from lm.errors import UserError
from lm.text import Dataset, Text

PARTS = 10  # of the held-out size, that are compared with one another
FEWEST_TOKENS = 1000  # in a part, for its frequencies to mean anything

log = logging.getLogger("lm")


def hold_out(dataset: Dataset, share: float | None) -> tuple[Text, Text | None]:
    """The text to train on, and the text to validate on. `share` is --holdout."""
    text = dataset.train
    if dataset.valid is not None and share:
        raise UserError(f"--holdout has no use: {dataset.valid.name} is there to validate on")
    if dataset.valid is not None or share == 0:
        return text, dataset.valid
    if share:
        return text.split_end(share)
    # A tenth of a small text, and less of a larger one.
    size = min(len(text) / 10, max(len(text) / 20, 10_000), 100_000)
    odd = _odd_end(text, int(size), len(dataset.vocabulary))
    if not odd:
        return text.split_end(size / len(text))
    # Judged on a licence or an index, the best weights would be those that had learnt nothing.
    body, end = text.split_end(odd / len(text))
    log.warning(
        "from line %s on, %s is unlike the rest (a licence? an index?), so validation uses the "
        "passage before that. --holdout or --valid overrides this",
        f"{text.line_of(len(body)):,}",
        text.name,
    )
    train, valid = body.split_end(size / len(body))
    name = f"the passage before {end.name}"
    return train, Text(valid.ids, valid.unit, name, valid.line_ends)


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
