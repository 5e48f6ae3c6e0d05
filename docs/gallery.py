"""Regenerate the pictures in docs/gallery/: `python docs/gallery.py [FOLDER]`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import lm
import minigrad as mg
from lm.demos import DEMOS
from lm.models import MODELS, NeuralModel
from lm.text import Text, Vocabulary

SENTENCE = "I love food"


def loss_of(name: str, text: str = SENTENCE, **options: Any) -> mg.Tensor:
    """An untrained model's loss."""
    family: Any = MODELS[name]
    vocabulary = Vocabulary(SENTENCE.split())
    sentence = Text.from_string(SENTENCE, vocabulary, "line")
    return family.for_text(vocabulary, sentence, family.Options(**options)).loss(text)


def neuron() -> mg.Tensor:
    w = mg.tensor(2.0, requires_grad=True, name="w")
    b = mg.tensor(5.5, requires_grad=True, name="b")
    h = mg.tanh(w * mg.tensor(-3.0, name="x") + b).named("h")
    return (h - 1) ** 2


def written_rnn(steps: int) -> mg.Tensor:
    M = mg.nn.Parameter(mg.randn(50, 8), "M")
    W, U = (mg.nn.Parameter(0.25 * mg.randn(8, 8), name) for name in "WU")
    h = mg.zeros(1, 8, name="h0")
    for t in range(steps):
        x = mg.embedding(M, [t]).named(f"x{t + 1}")
        h = mg.tanh(x @ W + h @ U).named(f"h{t + 1}")
    return h.sum()


def last_state() -> mg.Tensor:
    outputs, _ = mg.nn.RNN(8, 8)(mg.randn(1, 7, 8))
    return outputs[:, -1].sum()


def deep_sigmoids() -> mg.Tensor:
    layers = [part for _ in range(8) for part in (mg.nn.Linear(6, 6), mg.sigmoid)]
    return mg.cross_entropy(mg.nn.Sequential(*layers)(mg.randn(5, 6)), np.arange(5))


class Translator(mg.nn.Module):
    """A sequence-to-sequence model with dot-product attention."""

    def __init__(self, words: int, d: int) -> None:
        self.source, self.target = mg.nn.Embedding(words, d), mg.nn.Embedding(words, d)
        self.encoder, self.decoder = mg.nn.GRU(d, d), mg.nn.GRUCell(2 * d, d)
        self.output = mg.nn.Linear(d, words)

    def forward(self, source: np.ndarray, target: np.ndarray) -> mg.Tensor:
        H, [(s,)] = self.encoder(self.source(source))
        H, logits = H.named("H"), []  # (batch, time, d)
        for t in range(target.shape[1] - 1):
            alpha = mg.softmax(s[:, None] @ H.swapaxes(1, 2)).named("α")
            context = (alpha @ H)[:, 0].named("c")
            y = self.target(target[:, t]).named("y")
            s = self.decoder(mg.concatenate([y, context], axis=-1), s).named("s")
            logits.append(self.output(s).named("logits"))
        return mg.cross_entropy(mg.stack(logits, axis=1), target[:, 1:]).named("loss")


def translation() -> mg.Tensor:
    return Translator(20, 16)(np.array([[3, 9, 4, 7, 1]]), np.array([[0, 5, 8, 2, 6, 11, 1]]))


GRAPHS: dict[str, Callable[[], Any]] = {
    "neuron": lambda: mg.draw(neuron(), gradients=True),
    "written-loop": lambda: mg.draw(written_rnn(4), tokens=["<s>", *SENTENCE.split()]),
    "folded-loop": lambda: mg.draw(written_rnn(50), gradients=True),
    "vanishing-in-time": lambda: mg.draw(last_state(), gradients=True),
    "vanishing-in-depth": lambda: mg.draw(deep_sigmoids(), gradients=True),
    "gru-opened": lambda: mg.draw(loss_of("gru"), opened="gru"),
    "lstm-opened": lambda: mg.draw(loss_of("lstm"), opened="lstm"),
    "seq2seq": lambda: mg.draw(translation()),
    "gru-long": lambda: mg.draw(loss_of("gru", " ".join([SENTENCE] * 166 + ["I"]))),
    **{
        name: lambda name=name: mg.draw(loss_of(name))  # type: ignore[misc]
        for name, family in MODELS.items()
        if issubclass(family, NeuralModel)
    },
}


def main(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, drawing in GRAPHS.items():
        mg.seed(0)
        print(drawing().save(folder / f"{name}.svg"))
    for name in DEMOS:
        if (demo := lm.demo(name)).figure:
            demo.save(folder / f"demo-{name}.png", force=True)
            print(folder / f"demo-{name}.png")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("gallery"))
