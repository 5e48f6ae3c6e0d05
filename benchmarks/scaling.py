"""Time a training step on one thread, on two threads, and on two MPI ranks of one thread each.

    python -m benchmarks.scaling [--rounds N] [--write]

The total batch is the same in all three. They take turns, so that drift slows them all alike.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure
from lm.models import MODELS, Batch
from lm.text import Vocabulary
from lm.training import Trainer, TrainOptions, launched

# The family, V, the width of the embeddings and of each layer, layers, rows, tokens in a row
CASES = [
    ("gru", 65, 16, 1, 8, 16),
    ("gru", 65, 64, 1, 32, 50),
    ("gru", 65, 128, 2, 32, 50),
    ("lstm", 65, 384, 2, 32, 50),
    ("lstm", 10_000, 200, 2, 20, 35),
    ("lstm", 10_000, 200, 2, 80, 35),
    ("feedforward", 10_000, 128, 1, 64, None),
    ("feedforward", 10_000, 128, 1, 1024, None),
]
SECONDS = 0.4  # for each case, in each way and round
WARM_UP = 5  # steps, among which are all that compile
THREADS = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OMP_NUM_THREADS")


def trainer_class():
    if not launched():
        return Trainer
    from lm.training.mpi.data_parallel import ParallelTrainer

    class Timed(ParallelTrainer):
        def all_reduce(self, values):
            started = time.perf_counter()
            super().all_reduce(values)
            self.adding = time.perf_counter() - started

    return Timed


def measure(cls, name, V, width, layers, rows, length):
    """The median seconds in a step, and the share of them in the all-reduce."""
    family = MODELS[name]
    options = family.Options(dim=width, hidden=width, layers=layers)
    model = family(Vocabulary(map(str, range(V - 2))), "stream", options)
    trainer = cls(model, TrainOptions(lr=1e-3, clip=1.0))
    ids = np.random.default_rng(0).integers(V, size=(rows, (length or model.window) + 1))
    batch = Batch(ids[:, :-1], ids[:, 1:] if length else ids[:, -1])
    for _ in range(WARM_UP):
        trainer.step(batch)
    steps, adding, spent = [], [], 0.0
    while len(steps) < 3 or spent < SECONDS:
        started = time.perf_counter()
        trainer.step(batch)
        seconds = trainer.group.broadcast(time.perf_counter() - started)
        steps.append(seconds)
        adding.append(getattr(trainer, "adding", 0) / seconds)
        spent += seconds
    step, share = statistics.median(steps), statistics.median(adding)
    return {"parameters": model.parameter_count, "step": step, "share": share}


def run(threads, launcher=()):
    """Measure every case in new processes, as a thread count is read at start-up."""
    env = os.environ | dict.fromkeys(THREADS, str(threads))
    env |= {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm"}
    command = [*launcher, sys.executable, "-m", "benchmarks.scaling", "--worker"]
    return json.loads(subprocess.check_output(command, env=env, stdin=subprocess.DEVNULL))


def table(ways):
    """`ways` has, for each of the three, the results of each round."""
    header = ["Model", "Parameters", "Tokens a step", "1 thread, ms", "2 threads, ms"]
    header += ["2 ranks, ms", "Ranks against 1 thread", "Against 2 threads", "All-reduce"]
    rows = []
    for i, (name, V, width, layers, batch, length) in enumerate(CASES):
        best = [min((each[i] for each in way), key=lambda r: r["step"]) for way in ways]
        one, two, ranks = (result["step"] for result in best)
        about = [f"`{name}` {layers} × {width}, V = {V:,}", f"{best[0]['parameters']:,}"]
        times = [figure(1000 * seconds) for seconds in (one, two, ranks)]
        gains = [f"{one / ranks:.2f}×", f"{two / ranks:.2f}×", f"{best[2]['share']:.0%}"]
        rows.append([*about, f"{batch * (length or 1):,}", *times, *gains])
    return f"{measuring.markdown(header, rows)}\n\nMeasured on {measuring.machine()}."


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=2, help="the best of them counts")
    parser.add_argument("--write", action="store_true", help="put the table in docs/cluster.md")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        cls = trainer_class()
        results = [measure(cls, *case) for case in CASES]
        if cls.group.rank == 0:
            print(json.dumps(results))
        return
    mpiexec = shutil.which("mpiexec", path=Path(sys.executable).parent)
    if not mpiexec:
        sys.exit('this needs the mpiexec of the extra: pip install -e ".[mpi]"')
    launcher = [mpiexec, "-iface", "lo0" if sys.platform == "darwin" else "lo", "-n", "2"]
    rounds = [(run(1), run(2), run(1, launcher)) for _ in range(max(args.rounds, 1))]
    text = table(list(zip(*rounds, strict=True)))
    print(text)
    if args.write:
        measuring.publish("cluster.md", "scaling", text)


if __name__ == "__main__":
    main()
