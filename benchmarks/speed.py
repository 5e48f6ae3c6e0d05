"""Time a training step in minigrad, PyTorch and JAX, side by side.

    python -m benchmarks.speed [--suite standard half ...] [--device cuda] [--write]

Each library first has to agree with ours on the loss and on every gradient. Then they take turns,
so that a machine whose speed drifts slows them all alike.
"""

import argparse
import importlib
import itertools
import statistics
import sys
import time
import timeit
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure
from benchmarks.workloads import SUITES

PEERS = {"pytorch": "PyTorch", "jax": "JAX"}
OWN_TABLES = ("standard", "by-hand")  # the other suites share one in the docs
_prepared = {}  # in each library's process


class Result(NamedTuple):
    seconds: float  # a step
    way: str  # the library's fastest way of running it
    warm_up: float  # seconds that the first steps took beyond that: compiling, mostly
    megabytes: float  # the process's peak, with the first way that was tried


def prepare(library, workload, weights, device, compile):
    """Find the library's fastest way. Returns its Result, and the loss and gradients."""
    side = importlib.import_module(f"benchmarks.on_{library}")
    batches, tried, peaks = itertools.cycle(workload.batches()), [], []
    for way, step in side.steps(workload, weights, device, compile):
        _prepared.update(run=lambda step=step: step(*next(batches)), wait=side.synchronize)
        first_steps = timeit.timeit(_prepared["run"], number=5)
        seconds = measure(0.3)
        peaks.append(measuring.peak_megabytes())
        tried.append((Result(seconds, way, first_steps - 5 * seconds, peaks[0]), dict(_prepared)))
    result, best = min(tried, key=lambda entry: entry[0])
    _prepared.update(best)
    return result, side.loss_and_gradients(workload, weights, device)


def measure(budget):
    return measuring.seconds_per_call(_prepared["run"], budget, _prepared["wait"])


def check_agreement(name, ours, theirs):
    np.testing.assert_allclose(theirs[0], ours[0], rtol=1e-4, err_msg=f"{name}: the loss")
    for parameter, grad in ours[1].items():
        # Rounding can decide a ReLU or a maximum either way, so compare whole vectors.
        error = np.linalg.norm(theirs[1][parameter] - grad) / np.linalg.norm(grad)
        if not error < 5e-3:
            raise AssertionError(f"{name}: the gradient of {parameter} differs by {error:.1e}")


def compare(workload, peers, args):
    """A Result for each library."""
    from benchmarks.on_minigrad import build

    job = (workload, build(workload).state_dict(), args.device, args.compile)
    with ExitStack() as stack:
        workers = {n: stack.enter_context(measuring.own_process()) for n in ["minigrad", *peers]}
        ready = {name: w.submit(prepare, name, *job).result() for name, w in workers.items()}
        for peer in peers:
            check_agreement(f"{workload.name}, {peer}", ready["minigrad"][1], ready[peer][1])
        times = {name: [] for name in workers}
        for _, (name, worker) in itertools.product(range(args.rounds), workers.items()):
            time.sleep(0.1)  # until the last library's threads stop spinning
            times[name].append(worker.submit(measure, 0.4).result())
    return {
        name: ready[name][0]._replace(seconds=statistics.median(times[name])) for name in workers
    }


def matmul_rate():
    """NumPy's best float32 operations a second."""
    a = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(measuring.seconds_per_call(lambda: a @ a) for _ in range(3))


def ratios(results, *peers):
    """For each workload, the fastest of these peers' time over ours."""
    return [min(found[p].seconds for p in peers) / found["minigrad"].seconds for found in results]


def full_table(results, peers, device):
    header = ["Workload", "minigrad, ms", *[f"{PEERS[p]}, ms" for p in peers], "× faster peer"]
    header += ["Floor, ms", "Compiling, s", "Memory, MB (PyTorch)"] * (device == "cpu")
    rate, rows, leads = matmul_rate(), [], ratios(results.values(), *peers)
    for (workload, found), lead in zip(results.items(), leads, strict=True):
        row = [workload.name, *[figure(r.seconds * 1000) for r in found.values()], f"{lead:.2f}"]
        if device == "cpu":
            ours = found["minigrad"]
            theirs = f" ({found['pytorch'].megabytes:.0f})" if "pytorch" in found else ""
            row += [figure(workload.flops() / rate * 1000), f"{ours.warm_up:.2f}"]
            row += [f"{ours.megabytes:.0f}{theirs}"]
        rows.append(row)
    mean = f"**{statistics.geometric_mean(leads):.2f}**"
    row = ["**Geometric mean**", *[""] * (1 + len(peers)), mean]
    rows.append(row + [""] * (len(header) - len(row)))
    about = f"\n\n{measuring.machine()}. The floor is at {rate / 1e9:.0f} GFLOP/s."
    return measuring.markdown(header, rows) + about * (device == "cpu")


def summary_table(suites, peers):
    rows = []
    for suite, results in suites.items():
        leads = ratios(results.values(), *peers)
        worst = f"{min(leads):.2f} ({list(results)[leads.index(min(leads))].name})"
        means = [statistics.geometric_mean(ratios(results.values(), p)) for p in peers]
        means.append(statistics.geometric_mean(leads))
        rows.append([suite, *[f"{mean:.2f}" for mean in means], worst])
    header = ["Suite", *[f"× {PEERS[p]}" for p in peers], "× faster peer", "The worst"]
    return measuring.markdown(header, rows)


def chart(results, peers, path):
    from matplotlib.figure import Figure

    picture = Figure(figsize=(8, 4.2), layout="constrained")
    axes, places = picture.subplots(), np.arange(len(results))
    for i, (peer, colour) in enumerate(zip(peers, ["#0072B2", "#E69F00"], strict=False)):
        found = ratios(results.values(), peer)
        bars = axes.barh(places + 0.4 * i - 0.2, found, 0.38, color=colour, label=PEERS[peer])
        axes.bar_label(bars, fmt="%.1f×", padding=3, fontsize=9)
    axes.axvline(1, color="0.3", linewidth=0.8, zorder=0)
    axes.set_yticks(places, [workload.name for workload in results])
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.set_xlabel("The peer's time for a training step over minigrad's (above 1, we are faster)")
    axes.legend(frameon=False, loc="lower right")
    picture.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=["standard"])
    parser.add_argument("--only", default="", help="just the workloads with this in their names")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--peers", nargs="+", choices=PEERS, help="default: both; on cuda, pytorch")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    args = parser.parse_args()
    if args.write and args.device != "cpu":
        parser.error("the tables in docs/speed.md are for the CPU")
    peers = list(PEERS)[: 1 if args.device == "cuda" else 2] if args.peers is None else args.peers

    suites = {}
    for suite in args.suite:
        results = suites[suite] = {}
        for workload in [w for w in SUITES[suite] if args.only.lower() in w.name.lower()]:
            found = results[workload] = compare(workload, peers, args)
            times = [f"{name} ({r.way}) {figure(r.seconds * 1000)} ms" for name, r in found.items()]
            print(f"{workload.name}: {', '.join(times)}", file=sys.stderr, flush=True)
        table = full_table(results, peers, args.device)
        print(f"\n{suite}\n\n{table}\n", flush=True)
        if args.write and suite in OWN_TABLES:
            measuring.publish("speed.md", suite, table)
        if args.write and suite == "standard":
            chart(results, peers, measuring.DOCS / "speed.png")
    others = {suite: results for suite, results in suites.items() if suite not in OWN_TABLES}
    if others:
        print(table := summary_table(others, peers))
        if args.write:
            measuring.publish("speed.md", "sizes", table)


if __name__ == "__main__":
    main()
