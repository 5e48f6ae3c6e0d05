"""Make the files in dense/. Run it with lm 0.1.0, whose `loglinear` had a dense θ."""

import contextlib
import json
import signal
from pathlib import Path

import lm
from lm.training import Interrupted, Trainer

FOLDER = Path(__file__).parent / "dense"
LINES = ["I walked far", "you talked too", "we walked , I=2 talked"] * 9
CONTEXTS = ["", "I", "you talked", "we walked , I=2", "zebra too too"]


def lengths(history):
    return [f"length={len(token)}" for token in history if token != "<s>"]


RUNS = {
    "defaults": {},
    "rare": {"features": "previous,earlier,bag,suffixes,shape", "max_features": 12, "order": 4},
    "function": {"features": lengths, "bias": False, "optimizer": "sgd"},
}


class Stopping(Trainer):
    def step(self, batch):
        self.taken = getattr(self, "taken", 0) + 1
        if self.taken == 4:
            signal.raise_signal(signal.SIGINT)
        return super().step(batch)


def train(name, **keywords):
    shared = {"steps": 12, "lr": 0.2, "holdout": 0, "progress": False}
    return lm.train("loglinear", LINES, **shared, **RUNS[name], **keywords)


def distributions(model):
    return [model.distribution(context).tolist() for context in CONTEXTS]


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    bigram = lm.LogLinear.from_bigram(lm.train("ngram", LINES, order=2, smoothing="none"))
    expected = {"bigram": distributions(lm.load(bigram.save(FOLDER / "bigram.safetensors")))}
    for name in RUNS:
        path = FOLDER / f"{name}.safetensors"
        with contextlib.suppress(Interrupted):
            train(name, output=path, trainer=Stopping)
        function = {"features": lengths} if name == "function" else {}
        expected[name] = distributions(lm.load(path, **function))
        expected[f"{name}, finished"] = distributions(train(name))
    (FOLDER / "expected.json").write_text(json.dumps(expected) + "\n", "utf-8")
