"""Make the unfinished runs and the study in runs/. Run it with lm 0.1.0, which they stand for."""

import json
import signal
from pathlib import Path

import lm
from lm.training import Interrupted, Trainer

FOLDER = Path(__file__).parent / "runs"
LINES = [" ".join("abcdé"[i * k % 7 % 5] for k in range(1, 2 + i % 9)) for i in range(300)]
SMALL = {"dim": 4, "hidden": 4, "steps": 12, "dropout": 0.0, "progress": False}
RUNS = {
    "words": {"text": LINES},
    "tiny": {"text": ["one sentence of words that is too short to hold any of them out"]},
    "licence": {"text": ["a b c"] * 3000 + ["you may not"] * 375},
    "bytes": {"text": LINES, "valid": ["a 42 é ü"], "tokens": "byte"},
    "unspaced": {"text": [f"第{i}回书中自有黄金屋" for i in range(300)] + ["完"] * 2},
}


class Stopping(Trainer):
    def step(self, batch):
        self.taken = getattr(self, "taken", 0) + 1
        if self.taken == 5:
            signal.raise_signal(signal.SIGINT)
        return super().step(batch)


if __name__ == "__main__":
    expected = {}
    for name, run in RUNS.items():
        expected[name] = lm.train("gru", **run, **SMALL).record["valid"]
        try:
            lm.train("gru", output=FOLDER / f"{name}.safetensors", trainer=Stopping, **run, **SMALL)
        except Interrupted as stop:
            expected[name]["score"] = stop.model.score("a 42 é").log_prob
    tuned = lm.tune("ngram", LINES, tokens="byte", trials=2, storage=FOLDER / "study.journal")
    expected["study"] = tuned.trials
    (FOLDER / "expected.json").write_text(json.dumps(expected, indent=1) + "\n", "utf-8")
