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
from contextlib import ExitStack

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure
from benchmarks.workloads import SUITES

PEERS = {"pytorch": "PyTorch", "jax": "JAX"}
_prepared = {}  # in each library's process


def prepare(library, workload, weights, device, compile):
    """Find the library's fastest way. Returns its name, and the peak memory of the first way."""
    side = importlib.import_module(f"benchmarks.on_{library}")
    batches, tried, peaks = itertools.cycle(workload.batches()), [], []
    for way, step in side.steps(workload, weights, device, compile):
        _prepared.update(run=lambda step=step: step(*next(batches)), wait=side.synchronize)
        for _ in range(5):
            _prepared["run"]()
        tried.append((measure(0.3), way, dict(_prepared)))
        peaks.append(measuring.peak_megabytes())
    _, way, best = min(tried, key=lambda entry: entry[0])
    _prepared.update(best)
    return way, peaks[0], side.loss_and_gradients(workload, weights, device)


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
    """For each library: (seconds a step, the way it ran, peak megabytes)."""
    from benchmarks.on_minigrad import build

    job = (workload, build(workload).state_dict(), args.device, args.compile)
    with ExitStack() as stack:
        workers = {n: stack.enter_context(measuring.own_process()) for n in ["minigrad", *peers]}
        ready = {name: w.submit(prepare, name, *job).result() for name, w in workers.items()}
        for peer in peers:
            check_agreement(f"{workload.name}, {peer}", ready["minigrad"][2], ready[peer][2])
        times = {name: [] for name in workers}
        for _, (name, worker) in itertools.product(range(args.rounds), workers.items()):
            time.sleep(0.1)  # until the last library's threads stop spinning
            times[name].append(worker.submit(measure, 0.4).result())
    return {name: (statistics.median(times[name]), *ready[name][:2]) for name in workers}


def matmul_rate():
    """NumPy's best float32 operations a second."""
    a = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(measuring.seconds_per_call(lambda: a @ a) for _ in range(3))


def ratios(results, peer):
    return [found[peer][0] / found["minigrad"][0] for found in results]


def full_table(results, peers, device):
    names = [PEERS[peer] for peer in peers]
    header = ["Workload", "minigrad, ms", *[f"{n}, ms" for n in names], *[f"× {n}" for n in names]]
    header += ["Floor, ms", "Memory, MB (PyTorch)"] * (device == "cpu")
    rate, rows = matmul_rate(), []
    for workload, found in results.items():
        row = [workload.name + ("" if workload.in_mean else " †")]
        row += [figure(seconds * 1000) for seconds, *_ in found.values()]
        row += [f"{ratios([found], peer)[0]:.2f}" for peer in peers]
        if device == "cpu":
            peaks = " ".join(f"({found[peer][2]:.0f})" for peer in peers if peer == "pytorch")
            row += [figure(workload.flops() / rate * 1000), f"{found['minigrad'][2]:.0f} {peaks}"]
        rows.append(row)
    counted = [found for workload, found in results.items() if workload.in_mean]
    if counted:
        means = [f"**{statistics.geometric_mean(ratios(counted, peer)):.2f}**" for peer in peers]
        row = ["**Geometric mean**", *[""] * (1 + len(peers)), *means]
        rows.append(row + [""] * (len(header) - len(row)))
    about = f"\n\n{measuring.machine()}. The floor is at {rate / 1e9:.0f} GFLOP/s."
    return measuring.markdown(header, rows) + about * (device == "cpu")


def summary_table(suites, peers):
    header = ["Suite"] + [f"× {PEERS[p]}, {what}" for p in peers for what in ("mean", "worst")]
    rows = []
    for suite, results in suites.items():
        rows.append([suite])
        for peer in peers:
            found = ratios(results.values(), peer)
            worst = list(results)[found.index(min(found))].name
            rows[-1] += [f"{statistics.geometric_mean(found):.2f}", f"{min(found):.2f} ({worst})"]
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
    parser.add_argument("--peers", nargs="*", choices=PEERS, help="default: both; on cuda, pytorch")
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    args = parser.parse_args()
    peers = list(PEERS)[: 1 if args.device == "cuda" else 2] if args.peers is None else args.peers

    suites = {}
    for suite in args.suite:
        results = suites[suite] = {}
        for workload in [w for w in SUITES[suite] if args.only.lower() in w.name.lower()]:
            found = results[workload] = compare(workload, peers, args)
            times = [f"{name} ({way}) {figure(s * 1000)} ms" for name, (s, way, _) in found.items()]
            print(f"{workload.name}: {', '.join(times)}", file=sys.stderr, flush=True)
        table = full_table(results, peers, args.device)
        print(f"\n{suite}\n\n{table}\n", flush=True)
        if args.write and args.device == "cuda":
            measuring.publish("gpu.md", suite, table)
        elif args.write and suite == "standard":
            measuring.publish("speed.md", suite, table)
            chart(results, peers, measuring.DOCS / "speed.png")
    others = {suite: results for suite, results in suites.items() if suite != "standard"}
    if others and args.device == "cpu":
        print(table := summary_table(others, peers))
        if args.write:
            measuring.publish("speed.md", "sizes", table)


if __name__ == "__main__":
    main()
