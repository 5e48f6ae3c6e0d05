"""`lm.mix`: interpolate models, with the weights that make held-out text likeliest."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lm.comparison.alignment import (
    SHARE_ONE,
    Models,
    by_name,
    read_for_all,
    units_differ,
    vocabularies_differ,
)
from lm.errors import UserError
from lm.inference.evaluation import predicted, summarise
from lm.models.base import LanguageModel
from lm.models.mixture import Mixture
from lm.options import split_options
from lm.text import Reading, Source, Text, as_source, split_of

MAX_ROUNDS = 2000
TOLERANCE = 1e-7  # EM stops once no weight moves by this much


def mix(
    models: Models,
    valid: Source = None,
    *,
    weights: Sequence[float] = (),
    **keywords: Any,
) -> Mixture:
    """Interpolate causal models (or their files) that have the same vocabulary.

    The weights are fitted on `valid`, unless they are given. None of the models may have learnt
    from that text, and a corpus gives its validation split. `keywords` are the options of
    `Reading`: `encoding`, `field` and `raw`.
    """
    (reading,) = split_options(keywords, Reading, owner="mix")
    named = by_name(models)
    if len(named) < 2:
        raise UserError("a mixture needs at least two models")
    for name, model in named.items():
        if not model.causal:
            raise UserError(f"cannot mix {name}: a cloze model gives no next-token probabilities")
    if differ := vocabularies_differ(named):
        raise UserError(f"cannot mix: {differ}. {SHARE_ONE}")
    parts = list(named.values())
    mixture = Mixture(parts, weights)
    if valid is None:
        if not len(weights):
            raise UserError("mix needs --valid, a text that none of the models has learnt from")
        return mixture

    mixture.require_audit()
    valid = as_source(valid)
    texts = read_for_all(named, valid, split_of(valid, "valid"), reading)
    if differ := units_differ(texts):
        raise UserError(f"cannot mix: {differ}. Train them with the same --unit")
    text = next(iter(texts.values()))
    if not len(weights):
        _refuse_training_text(named, texts)
    positions = predicted(mixture, text)
    log_probs = mixture.log_probs_of_parts(text)[:, positions]
    if not len(weights):
        mixture = Mixture(parts, fit_weights(log_probs).tolist())
    rows = zip(named.items(), log_probs, strict=True)
    alone = {name: summarise(part, texts[name], positions, row) for (name, part), row in rows}
    mixture.record = {
        "valid": summarise(mixture, text, positions, mixture.combine(log_probs)).to_dict(),
        "alone": {name: each.perplexity for name, each in alone.items()},
    }
    mixture.recorded_weights = mixture.weights_checksum()
    return mixture


def fit_weights(log_probs: np.ndarray) -> np.ndarray:
    """The λ (parts,) that maximise Σ_t log Σ_k λ_k p_k(t), by EM, from log p (parts, tokens).

    E-step: part k's responsibility for token t is λ_k p_k(t) / Σ_j λ_j p_j(t).
    M-step: λ_k is its mean responsibility.
    The objective is concave, so there is one maximum to find.
    """
    top = log_probs.max(axis=0)
    possible = top > -np.inf  # a token that no part allows says nothing about the weights
    if not possible.any():
        raise UserError("every model gives every token of --valid a probability of zero")
    p = np.exp(log_probs[:, possible] - top[possible])  # scaling changes no responsibility
    weights = np.full(len(p), 1 / len(p))
    for _ in range(MAX_ROUNDS):
        before, weights = weights, weights * (p @ (1 / (weights @ p))) / p.shape[1]
        if np.abs(weights - before).max() < TOLERANCE:
            break
    return weights


def _refuse_training_text(models: Mapping[str, LanguageModel], texts: Mapping[str, Text]) -> None:
    """On its own training text, the model that memorises best would take all the weight."""
    for name, model in models.items():
        if model.has_learnt(texts[name]):
            raise UserError(
                f"{name} was trained on {texts[name].name}, or on most of it. "
                "--valid must be a text that none of the models has learnt from"
            )
