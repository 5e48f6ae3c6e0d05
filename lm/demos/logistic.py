"""A bigram model is logistic regression on the previous word.

p(w | h) = softmax(θ[h])[w]. With θ = log counts this is the counted model exactly. Starting from
θ = 0, gradient descent on the cross-entropy finds the same probabilities without dividing a count.
"""

from typing import Any

import numpy as np

import minigrad as mg
from lm.demos.bigram import TABLE, WORDS
from lm.demos.report import BLUE, GREEN, GREY, PINK, RED, Demo, slide
from lm.models import LogLinear, NGram
from lm.tables import Table

HISTORY = "finished"
ROW = WORDS.index(HISTORY)
STEPS = 2000


def table_of(model: Any) -> np.ndarray:
    return np.array([[model.prob(w, h) for w in WORDS] for h in WORDS])


def descend(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The loss and the table of probabilities at each step."""
    theta = mg.zeros(counts.shape, dtype=np.float64, requires_grad=True)
    optimizer = mg.optim.SGD([theta], lr=10)
    losses, tables = [], []
    for _ in range(STEPS + 1):
        log_p = mg.log_softmax(theta)
        loss = -(counts * log_p).sum() / counts.sum()
        losses.append(loss.item())
        tables.append(np.exp(log_p.numpy()))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return np.array(losses), np.array(tables)


def run() -> Demo:
    bigram = NGram.from_table(TABLE)
    counted, converted = table_of(bigram), table_of(LogLinear.from_bigram(bigram))
    counts = np.loadtxt(TABLE, delimiter="\t", skiprows=1, usecols=range(1, len(WORDS) + 1))
    losses, learnt = descend(counts)
    least = -np.average(np.log(counted[counts > 0]), weights=counts[counts > 0])
    tables = {"counted": counted, "converted": converted, "learnt": learnt[-1]}
    rows = [[w, *(f"{t[ROW, i]:.4f}" for t in tables.values())] for i, w in enumerate(WORDS)]
    parts = [
        "p(w | h) = softmax(θ[h])[w], with a row of weights θ[h] for each previous word h.",
        Table([f"after {HISTORY}", "counted", "θ = log counts", f"{STEPS:,} steps from 0"], rows),
        f"The loss falls from {losses[0]:.4f} to {losses[-1]:.4f} nats a word. Counting gives "
        f"{least:.4f}, the least there is.\nA count of 0 needs a weight of -inf, which descent "
        "only approaches.",
    ]
    values = {"words": WORDS, **tables, "loss": losses[-1], "counted_loss": least}
    return Demo(parts, values, lambda: draw(losses, least, learnt[:, ROW], counted[ROW]))


def draw(losses: np.ndarray, least: float, learnt: np.ndarray, counted: np.ndarray) -> Any:
    figure, (left, right) = slide("Gradient descent arrives at the counts", columns=2)
    shown = 100
    left.plot(losses[: shown + 1], color=BLUE, lw=2, label="logistic regression")
    left.axhline(least, color="black", ls=":", label="counted bigram")
    left.set(xlabel="step", ylabel="loss (nats a word)", xlim=(0, shown))
    left.legend(frameon=False)
    for i, colour in zip(np.flatnonzero(counted), [BLUE, RED, GREEN, PINK], strict=True):
        right.plot(learnt[: shown + 1, i], color=colour, lw=2)
        right.axhline(counted[i], color="black", ls=":")
        right.text(shown + 2, counted[i], WORDS[i], va="center")
    right.plot(learnt[: shown + 1, counted == 0], color=GREY, lw=2)
    right.text(shown + 2, 0.005, "never seen", va="center")
    right.set(xlabel="step", ylabel=f"p(word | {HISTORY})", xlim=(0, shown))
    return figure
