"""Time everything but the training step: small ops, sampling, scoring, start-up and counting.

    python -m benchmarks.other [--only NAME] [--write]

The n-gram rows and the cost of `lm train` read the corpora `ptb` and `shakespeare`.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import time

import numpy as np

from benchmarks import measuring
from benchmarks.measuring import figure, in_own_process, seconds_per_call
from benchmarks.workloads import STANDARD

WORKLOADS = {workload.name: workload for workload in STANDARD}
SCORED = {"Character GRU": 20_000, "Word GRU": 5_000, "Bengio, no direct": 10_000}  # tokens


def both(function, *args):
    return [in_own_process(function, library, *args) for library in ("minigrad", "torch")]


def small_op(library):
    """A chain of multiplications, additions and tanh on 8 numbers, forward and backward."""
    m = __import__(library)
    x, w = (m.tensor([0.5] * 8, requires_grad=True) for _ in range(2))

    def chain():
        h = x
        for _ in range(100):
            h = m.tanh(h * w + x)
        h.sum().backward()

    return seconds_per_call(chain, 1) / 300


def model_for(library, name):
    from benchmarks.on_minigrad import build

    ours = build(WORKLOADS[name])
    if library == "minigrad":
        return ours
    from benchmarks.on_pytorch import Model

    return Model(WORKLOADS[name], ours.state_dict())


def sampling(library, length=1000):
    model = model_for(library, "Character GRU")
    if library == "minigrad":
        return seconds_per_call(lambda: model.generate(length=length, seed=0), 1) / length
    import torch

    @torch.inference_mode()
    def generate():
        token, state = torch.zeros((1, 1), dtype=torch.long), None
        for _ in range(length):
            logits, state = model.logits(token, state)
            token = torch.multinomial(logits[0].softmax(-1), 1)

    return seconds_per_call(generate, 1) / length


def scoring(library, name):
    """Seconds to score one stream exactly, and its mean loss."""
    workload, model = WORKLOADS[name], model_for(library, name)
    ids = np.random.default_rng(0).integers(2, workload.V, SCORED[name], dtype=np.int32)
    if library == "minigrad":
        from lm.text import Text

        def score():
            return model.evaluate(Text(ids, "stream", "random")).loss

        return seconds_per_call(score), score()
    import torch

    history = workload.length if workload.window else 1
    padded = torch.tensor([0] * history + ids.tolist())
    inputs, targets = padded[:-1].unfold(0, history, 1), padded[history:]

    @torch.inference_mode()
    def score(chunk=256):
        total, state = 0.0, None
        for x, y in zip(inputs.split(chunk), targets.split(chunk), strict=True):
            logits, state = model.logits(x if workload.window else x.T, state)
            total += torch.nn.functional.cross_entropy(logits.flatten(0, -2), y, reduction="sum")
        return float(total) / len(ids)

    return min(seconds_per_call(lambda n=n: score(n)) for n in (256, 1024)), score()


def command(*words):
    cached = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # as after pip install

    def run():
        subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL, env=cached)

    return seconds_per_call(run, 1)


def trigram(library):
    """Seconds to fit a Kneser-Ney trigram to ptb, once it is read, and to score a token."""
    import lm
    from lm.text import TextOptions, load_dataset

    data = load_dataset("ptb", TextOptions(), counted=True)
    if library == "minigrad":
        options = lm.NGram.Options(order=3)
        model = lm.NGram.fit(data, options)
        scored = seconds_per_call(lambda: model.evaluate(data.test)) / len(data.test)
        return seconds_per_call(lambda: lm.NGram.fit(data, options)), scored
    from nltk.lm import KneserNeyInterpolated
    from nltk.lm.preprocessing import padded_everygram_pipeline

    lines = [line.split() for line in data.vocabulary.decode(data.train.ids).splitlines()]
    words = [data.vocabulary.tokens[i] for i in data.test.ids[:42]]
    model, started = KneserNeyInterpolated(3), time.perf_counter()
    model.fit(*padded_everygram_pipeline(3, lines))
    fitted = time.perf_counter()
    for i in range(40):
        model.score(words[i + 2], words[i : i + 2])
    return fitted - started, (time.perf_counter() - fitted) / 40


def through_train(name, corpus, steps):
    """Seconds a step in `lm.train`, as the bare step is; with dropout and clipping; and bare."""
    import lm
    from benchmarks import on_minigrad
    from lm.text import Dataset, load_dataset

    workload, data = WORKLOADS[name], load_dataset(corpus)
    data = Dataset(data.vocabulary, data.train, None, None)  # so that no time goes on validation
    options = workload.options() | {"batch": workload.batch, "steps": steps, "holdout": 0}
    options |= {} if workload.window else {"length": workload.length}
    (_, step), batches = next(on_minigrad.steps(workload, None, "cpu", False)), workload.batches()
    batches = itertools.cycle(batches)

    def seconds(**settings):
        """Over the last three quarters of a run, by when it has compiled."""
        model = lm.train(workload.family, data, **options | settings)
        first = next(entry for entry in model.history if entry["step"] >= steps / 4)
        return (model.record["seconds"] - first["seconds"]) / (steps - first["step"])

    rounds = [
        (
            seconds(dropout=0.0, clip=0.0),
            seconds(dropout=0.1, clip=1.0),
            seconds_per_call(lambda: step(*next(batches)), 1),
        )
        for _ in range(3)
    ]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def busy_step(name, start):
    """The mean seconds a step, over three seconds from the time `start`."""
    from benchmarks import on_minigrad

    (_, step), batch = (
        next(on_minigrad.steps(WORKLOADS[name], None, "cpu", False)),
        WORKLOADS[name].batches(1)[0],
    )
    while time.time() < start:
        step(*batch)
    steps = 0
    while time.time() < start + 3:
        step(*batch)
        steps += 1
    return 3 / steps


def two_at_once(name):
    """Seconds a step for the slower of two processes that share the cores, and for one alone."""
    with measuring.own_process() as one, measuring.own_process() as other:
        start = time.time() + 4
        running = [worker.submit(busy_step, name, start) for worker in (one, other)]
        together = max(run.result() for run in running)
        return together, one.submit(busy_step, name, time.time() + 1).result()


def rows(only):
    """(what, its unit, our seconds, the peer, its seconds)"""
    if only in "small op":
        ours, theirs = both(small_op)
        yield "One small op, forward and backward", "µs", ours, "PyTorch", theirs
    if only in "sampling":
        ours, theirs = both(sampling)
        yield "Sampling a token from the character GRU", "µs", ours, "PyTorch", theirs
        yield (
            "The same, in a text of 10,000",
            "µs",
            in_own_process(sampling, "minigrad", 10_000),
            "PyTorch",
            theirs,
        )
    for name in SCORED if only in "scoring" else ():
        (ours, loss), (theirs, their_loss) = both(scoring, name)
        np.testing.assert_allclose(loss, their_loss, rtol=1e-4)
        yield (
            f"Scoring a token: {name}",
            "µs",
            ours / SCORED[name],
            "PyTorch",
            theirs / SCORED[name],
        )
    if only in "start-up":
        ours, theirs = command("-c", "import minigrad"), command("-c", "import numpy")
        yield "`import minigrad`", "ms", ours, "NumPy", theirs
        ours, theirs = command("-m", "lm", "--help"), command("-c", "import torch")
        yield "`lm --help`", "ms", ours, "`import torch`", theirs
    if only in "ngram":
        ours, theirs = (in_own_process(trigram, library) for library in ("minigrad", "nltk"))
        yield "Fitting a Kneser-Ney trigram to ptb", "ms", ours[0], "NLTK", theirs[0]
        yield "Scoring a token with it", "µs", ours[1], "NLTK", theirs[1]
    runs = [("Tiny feed-forward", "names", 30_000), ("Character GRU", "shakespeare", 300)]
    for run in [*runs, ("Word GRU", "ptb", 100)] if only in "train" else ():
        same, more, bare = in_own_process(through_train, *run)
        yield f"A step in `lm train`: {run[0]}", "ms", same, "our bare step", bare
        yield "The same, with dropout and clipping", "ms", more, "our bare step", bare
    if only in "two runs":
        together, alone = two_at_once("Character LSTM")
        yield "A step of the LSTM, with two runs at once", "ms", together, "one run alone", alone


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    names = ["small op", "sampling", "scoring", "start-up", "ngram", "train", "two runs"]
    parser.add_argument("--only", default="", choices=["", *names])
    parser.add_argument("--write", action="store_true", help="put the results in docs/")
    args = parser.parse_args()
    lines = []
    for what, unit, ours, peer, theirs in rows(args.only):
        ours, theirs = (seconds * {"µs": 1e6, "ms": 1e3}[unit] for seconds in (ours, theirs))
        times = [f"{figure(ours)} {unit}", peer, f"{figure(theirs)} {unit}"]
        lines.append([what, *times, figure(theirs / ours)])
        print(*lines[-1], sep="  ", file=sys.stderr, flush=True)
    print(table := measuring.markdown(["Work", "minigrad", "Peer", "Its time", "× peer"], lines))
    if args.write:
        measuring.publish("speed.md", "other", table)


if __name__ == "__main__":
    main()
