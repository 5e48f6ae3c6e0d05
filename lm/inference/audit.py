"""The audit: a model's probabilities must sum to 1, and no prediction may see its target.

A model that sees its target (label leakage) has a very low perplexity and is worthless. The test is
to change token t of a text, and check that the predictions of tokens 0 to t stay the same.
"""

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError, in_user_code
from lm.inference.decoding import token_by_token
from lm.inference.protocol import Model
from lm.options import at_least
from lm.tables import visible
from lm.text import BOUNDARY, UNKNOWN, Source, Text, load_text

SUM_TOLERANCE = 1e-4  # float32 sums, and the rounded numbers of an ARPA file, are well inside it
LEAK_TOLERANCE = 1e-5  # of a log-probability
AGREEMENT_TOLERANCE = 2e-3  # the same, between two computations that round differently
LONGEST = 512  # tokens: the work grows with the square of the length
CHECKS = {
    "repeatable": "the same text gives the same probabilities",
    "sum": "probabilities sum to 1",
    "bound": "probabilities sum to at most 1",
    "target": "no prediction sees its target",
    "future": "no prediction sees the future",
    "agreement": "scoring a whole text agrees with reading it token by token",
}

Rows = Callable[[np.ndarray], np.ndarray]  # ids (T,) -> log-probabilities (T, V)


@dataclass(frozen=True)
class Finding:
    """The first place where a check fails. Positions count the text's tokens from 0."""

    check: str
    position: int  # of the token that is predicted
    message: str
    sees: int | None = None  # the position that it should not depend on


@dataclass(repr=False)
class Audit:
    """True if every check passed. Print it to see where a check failed."""

    tokens: list[str]
    checks: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return not self.findings

    def __bool__(self) -> bool:
        return self.passed

    def record(self, check: str, findings: Iterator[Finding]) -> None:
        """Note that a check was made, with its first failure if there is one."""
        self.checks.append(check)
        if first := next(findings, None):
            self.findings.append(first)

    def to_dict(self) -> dict[str, Any]:
        return {"passed": self.passed} | asdict(self)

    def __repr__(self) -> str:
        failed, lines = {finding.check: finding for finding in self.findings}, []
        for check in self.checks:
            lines.append(f"{'FAILED' if check in failed else 'ok':<8}{CHECKS[check]}")
            if finding := failed.get(check):
                lines += [" " * 8 + finding.message, " " * 8 + self._excerpt(finding)]
        verdict = f"The audit {'passed' if self else 'FAILED'}, on {len(self.tokens)} tokens."
        return "\n".join(map(visible, [*lines, "", *self.notes, verdict]))

    def _excerpt(self, finding: Finding) -> str:
        """The text around a finding, with [the token predicted] and {the token that it saw}."""
        first, last = max(finding.position - 5, 0), max(finding.position, finding.sees or 0)
        marks = {finding.sees: "{{{}}}", finding.position: "[{}]"}
        shown = range(first, min(last + 3, len(self.tokens)))
        return "… " * bool(first) + " ".join(
            marks.get(t, "{}").format(self.tokens[t]) for t in shown
        )


def audit(
    model: Model | Callable[[np.ndarray], Any],
    text: Source | Text | np.ndarray | None = None,
    *,
    length: int = 48,
    seed: int = 0,
) -> Audit:
    """Audit a model on the first `length` tokens of a text, or else on tokens that we draw.

    In place of a model, any function will do that takes ids (T,), and gives probabilities or their
    logarithms (T, V) whose row t is for the token after ids[t]. One that gives only the last row
    is called on each prefix. For a function, `text` is a sequence of ids.
    """
    if not 2 <= length <= LONGEST:
        raise UserError(f"--length must lie between 2 and {LONGEST}, not {length}")
    at_least(0, seed=seed)
    rng = np.random.default_rng(seed)
    with mg.no_grad(), np.errstate(all="ignore"):
        if isinstance(model, Model):
            return _audit_model(model, _ids_for(model, text, length, rng), rng)
        if not callable(model):
            raise UserError(f"audit takes a model or a function, not {model!r}; see lm.load")
        return _audit_function(model, text, length, rng)


def audit_failure(model: Model) -> str | None:
    """Why the model's perplexity would mean nothing, or None if it passes the audit."""
    refusal = f"{type(model).__name__} gets no perplexity, as it"
    try:
        findings = audit(model).findings
    except Exception as error:  # whatever is wrong in the class, a trained model must be saved
        return f"{refusal} cannot be audited: {in_user_code(error) or repr(error)}"
    if not findings:
        return None
    check, message = CHECKS[findings[0].check], findings[0].message
    return f"{refusal} fails the check that {check}. {message} `lm audit` shows more"


def _audit_function(f: Callable, text: Any, length: int, rng: np.random.Generator) -> Audit:
    def call(ids: np.ndarray) -> np.ndarray:
        out = f(ids.copy())
        return np.asarray(out.detach() if hasattr(out, "detach") else out, np.float64)

    ids = np.zeros(length, int) if text is None else np.asarray(text)
    if ids.ndim != 1 or ids.dtype.kind not in "iu" or len(ids) < 2:
        raise UserError("to audit a function, the text must be a sequence of two or more token ids")
    ids = ids[:length]
    out = call(ids)
    if not out.ndim or out.shape[:-1] not in ((), ids.shape) or out.shape[-1] < 2:
        raise UserError(f"for {len(ids)} ids, the function gave {out.shape}, not ({len(ids)}, V)")

    def rows(ids: np.ndarray) -> np.ndarray:
        found = (
            call(ids) if out.ndim == 2 else np.array([call(ids[: t + 1]) for t in range(len(ids))])
        )
        return (found if (out < 0).any() else np.log(found))[:-1]

    ids = rng.integers(out.shape[-1], size=length) if text is None else ids
    result = Audit(list(map(str, ids)))
    _check(result, rows, ids, np.arange(out.shape[-1]), rng, first=1)
    return result


def _audit_model(model: Model, ids: np.ndarray, rng: np.random.Generator) -> Audit:
    result = Audit([model.vocabulary.tokens[i] for i in ids])
    if model.given_only_history:
        result.notes.append("This model is given only the history, so it cannot see ahead.")
        _check_sums(result, model.all_log_probs(ids), 0, model)
        return result
    if not model.causal:
        result.notes.append("This is a cloze model, and is meant to see what follows.")
    _check(result, model.all_log_probs, ids, _words(model), rng, model=model)
    if "repeatable" not in result.checks:
        texts = [
            ids,
            *(_altered(ids, t, _words(model), rng) for t in rng.integers(len(ids), size=3)),
        ]
        result.record("agreement", (each for ids in texts for each in _disagreements(model, ids)))
    return result


def _check(
    result: Audit,
    rows: Rows,
    ids: np.ndarray,
    words: np.ndarray,
    rng: np.random.Generator,
    first: int = 0,
    model: Model | None = None,
) -> None:
    """The checks that need only `rows`, whose row 0 predicts the token at position `first`."""
    usual = rows(ids)
    if (unsteady := np.flatnonzero(_moved(usual, rows(ids)) > LEAK_TOLERANCE) + first).size:
        message = f"Two calls differ at position {unsteady[0]}. Is dropout still on?"
        return result.record("repeatable", iter([Finding("repeatable", int(unsteady[0]), message)]))

    _check_sums(result, usual, first, model)

    leaks = []
    for seen in [t for t in range(first, len(ids)) if ids[t] in words] * 2:
        moved = _moved(usual, rows(_altered(ids, seen, words, rng)))[: seen + 1 - first]
        leaks += [(seen, int(t) + first, moved[t]) for t in np.flatnonzero(moved > LEAK_TOLERANCE)]
    result.record("target", (_leak("target", *leak) for leak in leaks if leak[0] == leak[1]))
    if model is None or model.causal:
        result.record("future", (_leak("future", *leak) for leak in leaks if leak[0] > leak[1]))


def _check_sums(result: Audit, log_probs: np.ndarray, first: int, model: Model | None) -> None:
    sums = np.exp(log_probs).sum(axis=1)
    if model and not model.smoothed and not sums.all():
        result.notes.append("With no smoothing, a context that was never seen has no distribution.")
        sums[sums == 0] = 1
    if model and model.deficient:
        result.notes.append(f"This model is deficient: the lowest sum here is {sums.min():.6g}.")
        result.record("bound", _bad_sums("bound", np.maximum(sums, 1), first))
    else:
        result.record("sum", _bad_sums("sum", sums, first))


def _bad_sums(check: str, sums: np.ndarray, first: int) -> Iterator[Finding]:
    for t in np.flatnonzero(~(np.abs(sums - 1) <= SUM_TOLERANCE)).tolist():
        yield Finding(check, t + first, f"At position {t + first} they sum to {sums[t]:.6g}.")


def _leak(check: str, seen: int, position: int, moved: float) -> Finding:
    changed = "that very token" if seen == position else f"the token at position {seen}"
    message = (
        f"The prediction of position {position} moves by {moved:.3g} nats if {changed} changes."
    )
    return Finding(check, position, message, seen)


def _disagreements(model: Model, ids: np.ndarray) -> Iterator[Finding]:
    """Read a token at a time, a model can't look ahead. So its scores must be the same."""
    whole = model.log_probs(Text(ids, model.unit))
    single = token_by_token(model, ids)[np.arange(len(ids)), ids]
    for t in np.flatnonzero(_moved(whole[:, None], single[:, None]) > AGREEMENT_TOLERANCE).tolist():
        values = f"{whole[t]:.5g} in the whole text, but {single[t]:.5g} token by token"
        yield Finding("agreement", t, f"At position {t} the log-probability is {values}.")


def _moved(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """The largest change in each row. A NaN is for the check of the sums to report."""
    return np.nan_to_num(np.abs(after - before), nan=0, posinf=np.inf).max(axis=1)


def _altered(ids: np.ndarray, t: int, words: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The text with another word at t. Markers stay, since they give a batch its shape."""
    altered, others = ids.copy(), words[words != ids[t]]
    if len(others) < len(words):
        altered[t] = rng.choice(others)
    return altered


def _words(model: Model) -> np.ndarray:
    """The ids that may replace one another in a text."""
    size = len(model.vocabulary)
    return np.arange(UNKNOWN if model.markers or size < 4 else UNKNOWN + 1, size)


def _ids_for(model: Model, text: Any, length: int, rng: np.random.Generator) -> np.ndarray:
    if text is None:
        ids = _draw(model, length, rng)
    else:
        text = text if isinstance(text, Text) else load_text(text, model.vocabulary, model.unit)
        text.check_vocabulary(model.vocabulary)
        ids = text.ids[:length]
    return np.array([*ids[:-1], BOUNDARY], np.int32)


def _draw(model: Model, length: int, rng: np.random.Generator) -> np.ndarray:
    """Two lines: one sampled from the model, so that it knows the contexts, and one at random."""
    words = _words(model)
    ids, cut = rng.choice(words, length), 2 * length // 3
    state = model.start() if model.causal else None
    for t in range(cut if model.causal else 0):
        log_probs, state = model.advance(state, np.array([ids[t - 1] if t else BOUNDARY]))
        if np.isfinite(log_probs[0, words]).any():
            ids[t] = words[np.argmax(log_probs[0, words] + rng.gumbel(size=len(words)))]
    if cut < length - 2:
        ids[cut] = BOUNDARY
    return ids
