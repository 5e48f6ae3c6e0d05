"""Decoding: sampling (with temperature, top-k and top-p), greedy decoding and beam search."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lm.errors import UserError
from lm.inference.bans import Bans, banned_phrases
from lm.inference.protocol import Model
from lm.options import BaseOptions, option
from lm.text import BOUNDARY, Vocabulary

GREEDY_BELOW = 1e-6  # a temperature this low only breaks ties, and dividing by it may overflow
MAX_BEAM_SCORES = 50_000_000  # beam × V, the scores that one step of the search holds


@dataclass(frozen=True)
class SampleOptions(BaseOptions):
    length: int | None = option(
        None, "the most tokens to add (default: 100 words or 500 characters)", minimum=0
    )
    count: int = option(1, "how many samples; with --beam, the best so many", minimum=1)
    temperature: float = option(1.0, "below 1 sharpens, above 1 flattens; 0 is greedy", minimum=0)
    top_k: int | None = option(None, "draw from the k likeliest tokens only", minimum=1)
    top_p: float | None = option(
        None, "draw from the fewest tokens that hold this much probability", above=0, maximum=1
    )
    beam: int | None = option(
        None, "search for the likeliest text, keeping this many candidates", minimum=1
    )
    unknown: bool = option(True, "let a model of words write <unk>")
    ban: tuple[str, ...] = option(
        (), "never write this token or phrase; give the flag again for more", repeated=True
    )
    no_repeat_ngram: int | None = option(None, "write no n-gram of this length twice", minimum=1)
    seed: int | None = option(None, "the same seed gives the same text", minimum=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.beam is None:
            return
        if self.temperature not in (0, 1) or self.top_k or self.top_p:
            raise UserError(
                "--beam draws nothing, so it takes no --temperature, --top-k or --top-p"
            )
        if self.count > self.beam:
            raise UserError(f"--count {self.count} needs a --beam of at least {self.count}")

    def length_for(self, vocabulary: Vocabulary) -> int:
        if self.length is not None:
            return self.length
        return 100 if vocabulary.wordlike else 500


def read_prefix(
    model: Model, prefix: Sequence[int] | np.ndarray, steps: int = 0, rows: int = 1
) -> tuple[np.ndarray, Any]:
    """Read the start marker and a prefix: the next log-probabilities (1, V), and the state.

    `steps` and `rows` say about how much is to be read after it.
    """
    model.expect(steps, rows)
    return model.prefill(np.insert(np.asarray(prefix, np.int64), 0, BOUNDARY))


def sample(
    model: Model, prefix: np.ndarray, options: SampleOptions, rng: np.random.Generator
) -> Iterator[int]:
    """Yield tokens as they are drawn. A model of lines stops at the end of its line."""
    log_probs, state = read_prefix(model, prefix, options.count * _likely_length(model, options))
    stop = BOUNDARY if model.unit == "line" else None
    bans = _first_bans(model, prefix, options)
    for _ in range(options.length_for(model.vocabulary)):
        token = draw(_allowed(model, log_probs, options, bans)[0], options, rng)
        if token == stop:
            return
        yield token
        for each in bans:
            each.add(token)
        log_probs, state = model.advance(state, np.array([token]))


def _likely_length(model: Model, options: SampleOptions) -> int:
    length = options.length_for(model.vocabulary)
    return min(length, 20) if model.unit == "line" else length


def draw(scores: np.ndarray, options: SampleOptions, rng: np.random.Generator) -> int:
    """Draw an index with probability ∝ exp(score / temperature), after top-k and then top-p.

    `scores` (V,) is overwritten. This runs once a token, so it makes few calls to NumPy.
    """
    best = scores.argmax()
    if not scores[best] > -np.inf:
        raise _dead_end()
    if options.temperature < GREEDY_BELOW or options.top_k == 1:
        return int(best)
    if options.temperature != 1:
        scores -= scores[best]
        scores /= options.temperature
    weights = np.exp(scores, out=scores)
    if options.top_k is None and options.top_p is None:
        return _inverse_cdf(np.add.accumulate(weights), rng)
    # Sorting values is several times faster than sorting indices, and one index is all we need.
    ranked = np.sort(weights)[::-1][: options.top_k]
    totals = np.add.accumulate(ranked)
    if options.top_p is not None:
        totals = totals[: totals.searchsorted(options.top_p * totals[-1] * (1 - 1e-12)) + 1]
    rank = _inverse_cdf(totals, rng)
    tied = (weights == ranked[rank]).nonzero()[0]
    if len(tied) == 1:
        return int(tied[0])
    return int(tied[rank - np.count_nonzero(ranked > ranked[rank])])


def _inverse_cdf(totals: np.ndarray, rng: np.random.Generator) -> int:
    """Sample an index from cumulative weights: the first that is above a uniform draw."""
    return int(totals.searchsorted(rng.random() * totals[-1], "right"))


def beam_search(
    model: Model, prefix: np.ndarray, options: SampleOptions
) -> list[tuple[list[int], float]]:
    """The `count` likeliest continuations found, best first, as (ids, log-probability).

    A continuation has `length` tokens or, in a model of lines, reaches the end of its line first.
    Nothing corrects for length: the score is the probability of the text.
    """
    width, size = options.beam or 1, len(model.vocabulary)
    if width * size > MAX_BEAM_SCORES:
        raise UserError(f"--beam may be at most {MAX_BEAM_SCORES // size:,} with {size:,} types")
    log_probs, state = read_prefix(model, prefix, _likely_length(model, options), width)
    scores, bans = np.zeros(1), _first_bans(model, prefix, options)
    steps: list[tuple[np.ndarray, np.ndarray]] = []  # each row's parent row and last token
    done: list[tuple[float, int, int]] = []  # score, number of steps, row after that many steps

    for _ in range(options.length_for(model.vocabulary)):
        totals = (scores[:, None] + _allowed(model, log_probs, options, bans)).ravel()
        kept = likeliest(totals, width)
        scores, (rows, tokens) = totals[kept], np.divmod(kept, size)
        if model.unit == "line":
            ends = tokens == BOUNDARY
            done += [(s, len(steps), r) for s, r in zip(scores[ends], rows[ends], strict=True)]
            scores, rows, tokens = scores[~ends], rows[~ends], tokens[~ends]
            done = sorted(done, reverse=True)[: options.count]
        steps.append((rows, tokens))
        bans = bans and [bans[r].branch(int(t)) for r, t in zip(rows, tokens, strict=True)]
        # A longer text is never likelier, so stop once none can overtake the finished ones.
        if not len(scores) or (len(done) == options.count and done[-1][0] >= scores[0]):
            break
        log_probs, state = model.advance(model.select(state, rows), tokens)

    done += [(score, len(steps), row) for row, score in enumerate(scores)]
    if not done:
        raise _dead_end()
    best = sorted(done, key=lambda found: -found[0])[: options.count]
    return [(_trace_back(steps[:depth], row), float(score)) for score, depth, row in best]


def _trace_back(steps: list[tuple[np.ndarray, np.ndarray]], row: int) -> list[int]:
    ids = []
    for parents, tokens in reversed(steps):
        ids.append(int(tokens[row]))
        row = parents[row]
    return ids[::-1]


def likeliest(scores: np.ndarray, count: int) -> np.ndarray:
    """Indices of the `count` highest scores above -inf, best first; of equals, the earlier."""
    cut = np.partition(scores, -count)[-count] if count < len(scores) else -np.inf
    candidates = np.flatnonzero((scores >= cut) & (scores > -np.inf))
    return candidates[np.argsort(-scores[candidates], kind="stable")[:count]]


def token_by_token(model: Model, ids: np.ndarray) -> np.ndarray:
    """The log-probabilities (len(ids), V) that decoding would see at each position."""
    if not model.causal:
        return np.array([model.fill(ids, t) for t in range(len(ids))], np.float64)
    state, rows = model.start(), []
    for previous in [BOUNDARY, *ids[:-1]]:
        log_probs, state = model.advance(state, np.array([previous]))
        rows.append(log_probs[0])
    return np.array(rows, np.float64)


def _first_bans(model: Model, prefix: np.ndarray, options: SampleOptions) -> list[Bans]:
    """The bans of each row, of which there is one so far; or none, if nothing is banned."""
    if not (options.ban or options.no_repeat_ngram):
        return []
    return [Bans(banned_phrases(options.ban, model.vocabulary), options.no_repeat_ngram, prefix)]


def _allowed(
    model: Model, log_probs: np.ndarray, options: SampleOptions, bans: list[Bans]
) -> np.ndarray:
    """A float64 copy (rows, V), without banned tokens, or an <unk> that is unwanted."""
    scores = log_probs.astype(np.float64)
    for row, each in enumerate(bans):
        scores[row, each.next()] = -np.inf
    scores[:, model.vocabulary.unwritable_ids] = -np.inf
    if not options.unknown:
        scores[:, model.vocabulary.unknown_ids] = -np.inf
    return scores


def _dead_end() -> UserError:
    return UserError(
        "the model gives no token any probability after this text, or only banned ones; "
        "try another prefix, or a model with smoothing"
    )
