"""Count what a training step asks of a GPU, on the stand-in, and so with no GPU. It needs g++.

python -m benchmarks.launches [--write]
"""

import argparse
import contextlib
import dataclasses

import minigrad as mg
from benchmarks import measuring, on_minigrad
from benchmarks.workloads import STANDARD
from lm.models import Batch
from tests.gpu import standin


def counted(workload, setting, steps):
    """The counts of the last of so many steps, at sizes small enough for the stand-in."""
    small = dataclasses.replace(workload, V=min(workload.V, 500), batch=min(workload.batch, 4))
    trainer = on_minigrad.trainer(small, "cuda")
    with setting():
        for batch in small.batches(steps):
            standin.counts.clear()
            trainer.step(Batch(*batch))
    return standin.counts.copy()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--write", action="store_true", help="put the table in docs/")
    args = parser.parse_args()
    standin.install()
    mg.set_device("cuda")
    rows = []
    for workload in STANDARD:
        plain, ours = counted(workload, mg.unfused, 1), counted(workload, contextlib.nullcontext, 4)
        figures = [
            plain["launches"],
            *[ours[k] for k in ("launches", "kernels", "uploads", "waits")],
        ]
        rows.append([workload.name, *[f"{figure:,}" for figure in figures]])
    header = [
        "Workload",
        "Launches, op by op",
        "Compiled",
        "Kernels in the graph",
        "Uploads",
        "Waits",
    ]
    print(table := measuring.markdown(header, rows))
    if args.write:
        measuring.publish("gpu.md", "launches", table)


if __name__ == "__main__":
    main()
