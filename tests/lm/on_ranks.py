"""What each rank runs for test_cluster.py. One job does many runs, as starting it is slow."""

import json
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import lm
import minigrad as mg
from lm.training import Interrupted, launched, train_together

RANK = int(os.environ.get("PMI_RANK") or os.environ.get("OMPI_COMM_WORLD_RANK", 0))
# SGD, because Adam would hide a gradient of the wrong size.
COMMON = {"steps": 10, "dim": 8, "dropout": 0.0, "optimizer": "sgd", "progress": False}


class Normed(lm.WindowModel):
    """It has buffers, a frozen parameter, and one that gets no gradient."""

    def build(self):
        self.add_embeddings()
        self.add_output(self.options.dim)
        self.norm = mg.nn.BatchNorm(self.options.dim).freeze()
        self.unused = mg.nn.Parameter(mg.ones(2, 2))

    def forward(self, history):
        x = self.embed(history[:, -1])
        self.norm(x)  # only for its running averages: a rank's statistics aren't the batch's
        return self.output(x)


CASES = {
    "window": ("feedforward", {"hidden": 8, "batch": 7}),
    "lines": ("gru", {"hidden": 8, "unit": "line", "batch": 4, "length": 8}),
    "stream": ("lstm", {"hidden": 8, "layers": 2, "unit": "stream", "batch": 5, "length": 4}),
    "one row": ("rnn", {"hidden": 8, "unit": "stream", "batch": 1, "length": 4}),
    "cloze": ("birnn", {"hidden": 8, "unit": "line", "batch": 4, "length": 8}),
    "attention": ("transformer", {"unit": "stream", "batch": 3, "length": 4, "span": 6}),
    "convolution": ("cnn", {"hidden": 8, "unit": "stream", "batch": 3, "length": 4}),
    "buffers": (Normed, {"batch": 7, "weight_decay": 0.1, "steps": 420, "holdout": 0, "lr": 0.01}),
}
LONG = {"steps": 120, "dropout": 0.3, "optimizer": "adam", "average": 0.9}


def train(case, **more):
    name, options = CASES[case]
    function = train_together if launched() else lm.train
    options = COMMON | options | more
    return function(name, "text.txt", compile=options["steps"] > 100, **options)


def interrupted(case, output, **more):
    """Train until the last rank alone gets SIGTERM, in the fifth step."""
    from lm.training.mpi.data_parallel import ParallelTrainer  # it needs MPI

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


def watched(case, **more):
    """Train, and give this rank's trainer."""
    from lm.training.mpi import job

    made = []

    class Watched(job.ParallelTrainer):
        def __init__(self, *args):
            super().__init__(*args)
            made.append(self)

    with mock.patch.object(job, "ParallelTrainer", Watched):
        train(case, **more)
    return made[0]


def threads(affinity, limit=64):
    """This rank's number of threads, on a machine on which it may use these cores."""
    from lm.training.mpi.machine import sharing_cores

    mg.set_num_threads(limit)
    with (
        mock.patch("os.sched_getaffinity", lambda _: set(affinity), create=True),
        mock.patch.object(mg, "get_num_cores", lambda: len(affinity)),
        sharing_cores(),
    ):
        inside = mg.get_num_threads()
    assert mg.get_num_threads() == limit
    return inside


def gpu(count):
    """Which of so many GPUs this rank takes, under a launcher that tells it nothing."""
    from lm.training.mpi.machine import take_gpu

    cuda = mock.Mock(**{"runtime.getDeviceCount.return_value": count})
    with (
        mock.patch.dict(sys.modules, cupy=SimpleNamespace(cuda=cuda)),
        mock.patch.object(os, "environ", {}),
        mock.patch.object(mg, "set_device"),
    ):
        take_gpu()
    cuda.Device.return_value.use.assert_called_once()
    return cuda.Device.call_args.args[0]


if __name__ == "__main__":
    if sys.argv[1] == "stand-in":
        from tests.gpu import standin

        standin.install()
    mg.set_device("cpu" if sys.argv[1] == "cpu" else "cuda")
    for case in list(CASES)[:-1]:
        train(case, output=f"{case}.safetensors")
    with mock.patch.object(Normed, "load_weights"):  # so that each rank keeps its latest buffers
        normed = watched("buffers", output="buffers.safetensors")
    whole = watched("stream", output="whole.safetensors", **LONG)
    halves = [f for t in (normed, whole) for f in [*t.compiled.chosen.values(), t.compiled_descent]]
    interrupted("stream", "resumed.safetensors", **LONG)
    train("stream", output="resumed.safetensors", resume=True, **LONG)
    for case in ("stream", "lines", "attention"):
        interrupted(case, f"half {case}.safetensors")
    train_together(Probe, "text.txt", steps=1, progress=False)
    found = {
        "compiled calls": [half.report().compiled_calls for half in halves],
        "running mean": normed.model.norm.running_mean.numpy().tolist(),
        "threads": {
            "unbound": threads(range(8)),
            "bound": threads(range(4 * RANK, 4 * RANK + 4)),
            "limited": threads(range(8), limit=3),
            "crowded": threads([0]),
        },
        "gpus": [gpu(4), gpu(1)],
    }
    Path(f"rank{RANK}.json").write_text(json.dumps(found))
