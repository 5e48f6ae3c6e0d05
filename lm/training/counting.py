"""`lm.train` for a counted model, which takes one pass and needs no loop."""

import logging
import time
from dataclasses import replace
from typing import Any

from lm.errors import AuditError
from lm.models import NGram
from lm.models.base import LanguageModel
from lm.options import split_options
from lm.text import Dataset, hold_out
from lm.text.fingerprint import fingerprint, mostly_seen
from lm.training.destination import Destination
from lm.training.settings import option_groups

CHARACTER_ORDER = 6  # of an ngram of characters or bytes, if it backs off

log = logging.getLogger("lm")


def count(
    family: Any, dataset: Dataset, given: dict[str, Any], destination: Destination
) -> LanguageModel:
    """Count, validate and save a model with the options that are `given`."""
    reading, options, training = split_options(given, *option_groups(family), owner=family.name)
    # Two characters are a poor history. But a longer one is worse still without backing off.
    backs_off = issubclass(family, NGram) and options.smoothing not in ("none", "add-k")
    if not dataset.vocabulary.wordlike and backs_off and not given.keys() & {"order", "weights"}:
        options = options.replace(order=CHARACTER_ORDER)
    dataset = hold_out(dataset, training.holdout or 0)
    started, hashes, valid = time.perf_counter(), fingerprint(dataset.train.ids), dataset.valid
    # Interpolation weights that are fitted on training data all go to the highest order.
    seen = valid and mostly_seen(hashes, valid.ids)
    model = family.fit(replace(dataset, valid=None) if seen else dataset, options)
    model.fingerprint = hashes
    model.record = {
        "text": dataset.train.name,
        "options": reading.to_dict(),
        "steps": 0,
        "tokens": len(dataset.train),
        "seconds": time.perf_counter() - started,
        "status": "finished",
        "valid": None,
    }
    try:
        model.record["valid"] = None if valid is None else model.evaluate(valid).to_dict()
    except AuditError as error:  # the model is saved all the same
        log.warning("%s", error)
    if destination.path:
        destination.write(model.to_file())
    return model
