"""From the log-probability of each token of a text to a result, by the rules of docs/scoring.md."""

import math
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.inference.protocol import Model
from lm.inference.results import Evaluation, Impossible, Score, TokenScore, mean_loss
from lm.text import BOUNDARY, START_TOKEN, UNKNOWN, UNKNOWN_TOKEN, Text


def summarise(model: Model, text: Text, positions: np.ndarray, log_probs: np.ndarray) -> Evaluation:
    """The result on a text, from the log-probabilities at the positions that are scored."""
    unknown = np.isin(text.ids[positions], model.vocabulary.unknown_ids)
    zeros = np.flatnonzero(np.isneginf(log_probs))
    size, spelling = text.spelling.before(len(text)) if text.spelling else (0, math.nan)
    return Evaluation(
        loss=mean_loss(log_probs),
        causal=model.causal,
        tokens=len(positions),
        unknown=int(unknown.sum()),
        loss_without_unknown=mean_loss(log_probs[~unknown]),
        bytes=round(float(size)),
        # A table with no markers predicts only some of the tokens, which is no code for the text.
        spelling_bits=float(spelling) if model.markers else math.nan,
        text=text.name,
        conventions=conventions(model),
        impossible=_impossible(model, text, int(positions[zeros[0]])) if len(zeros) else None,
        training_data=model.has_learnt(text),
    )


def score(model: Model, sentence: str) -> Score:
    """Each token is shown as it was typed, even if the model reads it as <unk>."""
    vocabulary = model.vocabulary
    text = Text.from_string(sentence, vocabulary, model.unit, "the sentence")
    positions, log_probs = scored(model, text)
    unseen = (token for token in vocabulary.split(sentence) if vocabulary.id_of(token) == UNKNOWN)
    unknown = np.isin(text.ids, vocabulary.unknown_ids)
    typed = [
        next(unseen, UNKNOWN_TOKEN) if is_unknown else vocabulary.tokens[i]
        for i, is_unknown in zip(text.ids, unknown, strict=True)
    ]
    tokens = [
        TokenScore(typed[at], int(at), float(log_prob), unknown=bool(unknown[at]))
        for at, log_prob in zip(positions, log_probs, strict=True)
    ]
    return Score(mean_loss(log_probs), model.causal, sentence, tokens, vocabulary.kind)


def scored(model: Model, text: Text) -> tuple[np.ndarray, np.ndarray]:
    """The positions that count as predictions, and the log-probability at each."""
    positions, log_probs = predicted(model, text), model.log_probs(text)
    if log_probs.shape != text.ids.shape:
        raise ValueError(f"log_probs gave shape {log_probs.shape} for {len(text)} tokens")
    return positions, log_probs[positions]


def predicted(model: Model, text: Text) -> np.ndarray:
    """The positions to score: all, or without <s> and </s>, all but a line's first and its end."""
    positions = np.arange(len(text))
    if not model.markers:
        inside = text.ids != BOUNDARY
        positions = positions[1:][inside[1:] & inside[:-1]]
    if not len(positions):
        reason = "" if model.markers else ": a table with no markers needs two tokens in a line"
        raise UserError(f"{text.name} has nothing to predict{reason}")
    return positions


def conventions(model: Model) -> dict[str, Any]:
    """What has to be the same for two perplexities to be compared."""
    tokeniser = model.vocabulary.tokeniser
    form = ", ".join(filter(None, [model.form, "may sum to less than 1" * model.deficient]))
    return {
        "tokens": tokeniser.kind,
        "unit": model.unit,
        "vocabulary": len(model.vocabulary),
        "lower": tokeniser.lower,
        "split_punctuation": tokeniser.split_punctuation,
        "ends_predicted": model.markers and tokeniser.line_tokens,
        **({"blank_lines": True} if tokeniser.blank_lines else {}),
        **({"form": form} if form else {}),
    }


def _impossible(model: Model, text: Text, position: int) -> Impossible:
    """The token at `position` with its history: all that an n-gram model sees, or else four."""
    first = position + 1 - getattr(model.options, "order", 5)
    history = [BOUNDARY] * (first < 0) + text.ids[max(first, 0) : position].tolist()
    while text.unit == "line" and BOUNDARY in history[1:]:
        del history[0]
    tokens = model.vocabulary.tokens
    read = [START_TOKEN if i == BOUNDARY else tokens[i] for i in history]
    return Impossible([*read, tokens[text.ids[position]]], text.line_of(position))
