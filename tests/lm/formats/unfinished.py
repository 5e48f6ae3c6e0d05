"""Make unfinished runs, and note how each ends when resumed. Run it here before VERSION rises."""

import json
import shutil
import signal
import tempfile
from pathlib import Path

import lm
from lm.models.base.model_file import VERSION
from lm.training import Interrupted, Trainer

LINES = ["I love food", "you love music too", "we eat"] * 9
DEEP = {"hidden": (2, 2, 2), "activation": ("prelu", "maxout", "prelu")}
RUNS = {  # the spans are such that no cache is full when the run stops
    "feedforward": DEEP | {"order": 2},
    "bengio": DEEP | {"order": 2, "tie": False},
    "cnn": DEEP | {"length": 2, "width": (2, 6, 1), "pool": "last+mean", "span": 7},
    "lstm": {"length": 2, "hidden": (2, 3)},
    "birnn": {"length": 2, "hidden": (2, 2), "span": 2},
    "transformer": {"length": 2, "hidden": 2, "heads": 2, "span": 7},
}


class StopsEarly(Trainer):
    def step(self, batch):
        if self.steps == 1:
            signal.raise_signal(signal.SIGINT)
        return super().step(batch)


def train(name, **keywords):
    shared = {"unit": "stream", "dim": 2, "dropout": 0.0, "holdout": 0, "progress": False}
    return lm.train(name, LINES, steps=6, batch=3, lr=0.05, **shared, **RUNS[name], **keywords)


def finish(name, saved, folder):
    """Resume a copy of the run, and score a sentence."""
    model = train(name, output=shutil.copy(saved, folder), resume=True)
    return model.score("we love zebra food").log_prob


if __name__ == "__main__":
    here, scores = Path(__file__).parent, {}
    for name in RUNS:
        path = here / f"unfinished-{VERSION}-{name}.safetensors"
        try:
            train(name, output=path.name, trainer=StopsEarly)
        except Interrupted:
            with tempfile.TemporaryDirectory() as folder:
                scores[name] = finish(name, path, folder)
    (here / f"unfinished-{VERSION}.json").write_text(json.dumps(scores, indent=2) + "\n", "utf-8")
