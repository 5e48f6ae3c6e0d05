"""The figure that a run ends with. With a large vocabulary, it can cost more than the training."""

import dataclasses
import logging
import time

from lm.auditing import audit_failure
from lm.core import Evaluation, LanguageModel
from lm.text import Text
from lm.training.progress import Progress

FIRST_TOKENS = 2000  # that are always scored, which shows how long the rest would take

log = logging.getLogger("lm")


def final_validation(
    model: LanguageModel, text: Text, deadline: float, progress: Progress
) -> Evaluation | None:
    """The exact result on the text, or on as much of its start as there is time for."""
    if failure := audit_failure(model):
        log.warning("%s", failure)
        return None
    size = min(FIRST_TOKENS, len(text))
    expected = None
    while True:
        started = time.perf_counter()
        with progress.waiting(f"validating on {size:,} tokens", expected):
            result = model.evaluate(_start_of(text, size))
        now = time.perf_counter()
        speed = size / max(now - started, 1e-9)
        affordable = speed * (deadline - now)
        if size == len(text) or affordable < min(2 * size, len(text)):
            return result
        # The first tokens are the slowest, so the whole may yet fit: look again before the end.
        size = len(text) if affordable >= len(text) else int(min(affordable, 8 * size))
        expected = size / speed


def _start_of(text: Text, size: int) -> Text:
    if size == len(text):
        return text
    start, _ = text.split_end(1 - size / len(text))
    return dataclasses.replace(start, name=f"the first {len(start):,} tokens of {text.name}")
