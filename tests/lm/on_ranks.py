"""What each rank runs for test_cluster.py. One job does many runs, as starting it is slow."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import threadpoolctl

import lm
import minigrad as mg
from lm.training import Interrupted, launched, train_together

RANK = int(os.environ.get("PMI_RANK", 0))
# SGD, because Adam would hide a gradient of the wrong size.
COMMON = {"steps": 10, "dim": 8, "dropout": 0.0, "optimizer": "sgd", "progress": False}
CASES = {
    "window": ("feedforward", {"hidden": 8, "batch": 7}),
    "lines": ("gru", {"hidden": 8, "unit": "line", "batch": 4, "length": 8}),
    "stream": ("lstm", {"hidden": 8, "layers": 2, "unit": "stream", "batch": 5, "length": 4}),
    "one row": ("rnn", {"hidden": 8, "unit": "stream", "batch": 1, "length": 4}),
    "cloze": ("birnn", {"hidden": 8, "unit": "line", "batch": 4, "length": 8}),
    "attention": ("transformer", {"unit": "stream", "batch": 3, "length": 4, "span": 6}),
    "convolution": ("cnn", {"hidden": 8, "unit": "stream", "batch": 3, "length": 4}),
}


def train(case, **more):
    name, options = CASES[case]
    function = train_together if launched() else lm.train
    return function(name, "text.txt", **COMMON | options | more)


def interrupted(case, output, **more):
    """Train until the last rank alone gets SIGTERM, in the fifth step."""
    from lm.training.mpi.data_parallel import ParallelTrainer  # importing it starts MPI

    step = ParallelTrainer.step

    def step_and_signal(self, batch):
        loss = step(self, batch)
        if self.steps == 5 and launched() == RANK + 1:
            signal.raise_signal(signal.SIGTERM)
        return loss

    ParallelTrainer.step = step_and_signal
    try:
        train(case, output=output, **more)
    except Interrupted as stop:
        assert stop.model.record["steps"] == 5
    finally:
        ParallelTrainer.step = step


class Probe(lm.WindowModel):
    """Notes its dropout masks. With --order 3 its second rank fails, and with 4 it is killed."""

    def build(self):
        self.add_embeddings()
        self.add_output(self.options.dim)

    def forward(self, history):
        if self.training:
            np.save(f"mask{RANK}.npy", mg.dropout(mg.ones(64), 0.5).numpy())
            if RANK == 1 and self.options.order == 3:
                raise MemoryError("no room")
            if RANK == 1 and self.options.order == 4:
                os.kill(os.getpid(), signal.SIGKILL)
        return self.output(self.embed(history[:, -1]))


if __name__ == "__main__":
    if sys.argv[1] == "stand-in":
        from tests.gpu import standin

        standin.install()
    mg.set_device("cpu" if sys.argv[1] == "cpu" else "cuda")
    for case in CASES:
        train(case, output=f"{case}.safetensors")
    train("stream", output="whole.safetensors", dropout=0.3)
    interrupted("stream", "resumed.safetensors", dropout=0.3)
    train("stream", output="resumed.safetensors", dropout=0.3, resume=True)
    for case in ("stream", "lines", "attention"):
        interrupted(case, f"half {case}.safetensors")
    train_together(Probe, "text.txt", steps=1, progress=False)
    threads = max(library["num_threads"] for library in threadpoolctl.threadpool_info())
    Path(f"threads{RANK}").write_text(str(threads))
