"""The training steps that are timed. A step is forward, backward and Adam, in float32."""

from dataclasses import dataclass, replace

import numpy as np

LR, BETAS = 1e-3, (0.9, 0.99)


@dataclass(frozen=True)
class Workload:
    name: str
    family: str  # a model of the zoo
    V: int
    dim: int
    hidden: int
    batch: int
    length: int  # the history of a window model; otherwise the tokens in a row
    layers: int = 1
    direct: bool = False
    by_hand: bool = False  # with the layers of by_hand.py; the peers keep their own

    @property
    def window(self) -> bool:
        return self.family in ("feedforward", "bengio")

    def options(self) -> dict:
        """The model's options, as `lm.train` takes them."""
        options = {"dim": self.dim, "hidden": self.hidden, "layers": self.layers}
        options |= {"tie": False, "dropout": 0.0}
        extra = {
            "feedforward": {"order": self.length + 1},
            "bengio": {"order": self.length + 1, "direct": self.direct},
            "cnn": {"width": 3, "pool": "max", "span": self.length, "residual": False},
            "transformer": {"heads": 4, "span": self.length},
        }
        return options | extra.get(self.family, {})

    def batches(self, count: int = 64) -> list[tuple[np.ndarray, np.ndarray]]:
        """Inputs and targets, drawn by Zipf's law as the words of a text are."""
        frequencies = 1 / np.arange(1, self.V + 1)
        shape = (count, self.batch, self.length + 1)
        ids = np.random.default_rng(0).choice(self.V, shape, p=frequencies / frequencies.sum())
        targets = ids[:, :, -1] if self.window else ids[:, :, 1:]
        return [(x.copy(), y.copy()) for x, y in zip(ids[:, :, :-1], targets, strict=True)]

    def flops(self) -> float:
        """The step's matrix products: 2 operations a weight and a token forward, and 4 backward."""
        d, H, V = self.dim, self.hidden, self.V
        if self.window:
            return 6 * self.batch * (self.length * d * (H + V * self.direct) + H * V)
        if self.family == "transformer":
            weights = self.layers * (4 * d * d + 2 * d * H + 2 * self.length * d) + d * V
        else:
            inputs = d + (self.layers - 1) * H
            own = 0 if self.family == "cnn" else self.layers * H
            weights = {"cnn": 3, "rnn": 1, "gru": 3, "lstm": 4}[self.family] * (inputs + own) * H
            weights += H * V
        return 6 * self.batch * self.length * weights


STANDARD = [
    Workload("Tiny feed-forward", "feedforward", 27, 10, 200, 32, 3),
    Workload("Bengio, direct", "bengio", 18_000, 60, 50, 256, 5, direct=True),
    Workload("Bengio, no direct", "bengio", 18_000, 30, 100, 256, 5),
    Workload("Character CNN", "cnn", 65, 64, 128, 32, 64, layers=3),
    Workload("Character RNN", "rnn", 65, 64, 128, 50, 50, layers=2),
    Workload("Character GRU", "gru", 65, 64, 128, 50, 50, layers=2),
    Workload("Word GRU", "gru", 10_000, 200, 200, 20, 35, layers=2),
    Workload("Character LSTM", "lstm", 65, 64, 128, 50, 50, layers=2),
    Workload("Transformer", "transformer", 65, 128, 512, 12, 64, layers=4),
]

BY_HAND = [  # each after the model that it rewrites
    STANDARD[5],
    replace(STANDARD[5], name="The GRU as a Python loop", by_hand=True),
    STANDARD[8],
    replace(STANDARD[8], name="Attention head by head", by_hand=True),
]

ASSORTED = [  # sizes with no relation to the standard ones
    Workload("CNN, 2 × 160 filters", "cnn", 90, 48, 160, 24, 96, layers=2),
    Workload("Bengio, V = 7,000", "bengio", 7_000, 40, 80, 128, 4),
    Workload("Bengio, V = 14,000", "bengio", 14_000, 100, 200, 192, 3, direct=True),
    Workload("LSTM, 1 × 300", "lstm", 120, 40, 300, 16, 70),
]

LARGE = [  # to fill a GPU
    Workload("Large Bengio", "bengio", 50_000, 128, 1024, 4096, 5),
    Workload("Large CNN", "cnn", 256, 256, 1024, 128, 256, layers=3),
    Workload("Large GRU", "gru", 32_000, 1024, 1024, 128, 64, layers=2),
    Workload("Large LSTM", "lstm", 256, 256, 1024, 256, 128, layers=2),
]


def resized(width: float = 1, batch: float = 1, vocabulary: float = 1, odd: int = 0) -> list:
    """The standard workloads, with some sizes multiplied."""

    def dim(w: Workload) -> int:
        heads = w.options().get("heads", 1)  # which must divide it
        return heads * (int(w.dim * width) // heads | odd)

    return [
        replace(
            w,
            dim=dim(w),
            hidden=int(w.hidden * width) | odd,
            batch=int(w.batch * batch) | odd,
            V=int(w.V * vocabulary) | odd,
            length=w.length | odd,
        )
        for w in STANDARD
    ]


SUITES = {
    "standard": STANDARD,
    "by-hand": BY_HAND,
    "large": LARGE,
    "half": resized(0.5, 0.5, 0.5),
    "odd": resized(1.13, 0.87, 1.07, odd=1),
    "wide": resized(width=4),
    "batch": resized(batch=4),
    "vocabulary": resized(vocabulary=4),
    "assorted": ASSORTED,
}
