"""How good is `mg.gradcheck`? Plant bugs, count false alarms, and do the same with PyTorch's.

    python -m benchmarks.gradcheck [--trials 10000]

Both checkers see the very same function: PyTorch gets ours wrapped in an autograd.Function.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import minigrad as mg
from minigrad.backend import is_array
from minigrad.check.samples import SAMPLES, Sample
from minigrad.core.fusion import Fused
from minigrad.core.indexing import dense
from minigrad.core.subgraph import run_with_vjp
from minigrad.core.tensors import OPS

Checker = Callable[[Callable, list[np.ndarray]], Any]  # its result is true if the check passes


def one_element(gradient: Any) -> Any:
    """The middle element gains 1% of the largest."""
    spoilt = gradient.flatten()
    spoilt[len(spoilt) // 2] += 0.01 * spoilt[abs(spoilt).argmax()]
    return spoilt.reshape(gradient.shape)


WAYS = {"sign": lambda g: -g, "1% scale": lambda g: g * 1.01, "one element": one_element}


class Bug(NamedTuple):
    """The derivative of a sample's op by one of its arguments, spoilt in one way."""

    sample: Sample
    argument: int
    way: str

    def spoil(self, share: Any) -> Any:
        share = dense(share)
        return WAYS[self.way](share if hasattr(share, "flatten") else np.asarray(share))

    def spoil_among(self, shares: Any) -> list:
        shares = list(shares) if isinstance(shares, tuple | list) else [shares]
        shares[self.argument] = self.spoil(shares[self.argument])
        return shares

    @contextmanager
    def planted(self) -> Iterator[None]:
        """Give the op a VJP, or a kernel, with this bug."""
        op, i = OPS[self.sample.op], self.argument
        real = {"own_kernel": None} | vars(op)

        def kernel(*args: Any, **options: Any) -> Any:
            tensors = [mg.Tensor(a, a.dtype.kind == "f") if is_array(a) else a for a in args]
            with mg.enable_grad():
                out, backward = run_with_vjp(op.plainly, tensors, args, options)
            return out, lambda grad: self.spoil_among(backward(grad))

        if isinstance(op, Fused):
            op.own_kernel = kernel
        elif op.vjps:
            op.vjps = op.vjps | {i: lambda *a, **k: self.spoil(real["vjps"][i](*a, **k))}
        else:
            op.joint_vjp = lambda *a, **k: self.spoil_among(real["joint_vjp"](*a, **k))
        try:
            yield
        finally:
            vars(op).update(real)

    def is_blamed_by(self, report: Any) -> bool:
        op = OPS[self.sample.op]
        named = (getattr(report, "op", None), getattr(report, "argument", None))
        return named == (op.name, op.argument(self.argument))


def derivatives(sample: Sample) -> list[int]:
    """The arguments of the sample's op that get a gradient other than zero."""
    events: list = []
    with mg.observe(events.append):
        out = sample.function(*[mg.tensor(x, requires_grad=True) for x in sample.inputs()])
        out.backward(np.random.default_rng(0).normal(size=out.shape))
    ours = [e.results for e in events if e.phase == "backward" and e.op.name == sample.op]
    shares = [(i, share) for results in ours for i, share in enumerate(results)]
    return sorted({i for i, share in shares if share is not None and dense(share).any()})


def bugs() -> list[Bug]:
    return [Bug(s, i, way) for s in SAMPLES.values() for i in derivatives(s) for way in WAYS]


def trial(seed: int) -> tuple[Sample, list[np.ndarray]]:
    """The samples take turns, each at a random scale between 1e-6 and 1e3."""
    sample = list(SAMPLES.values())[seed % len(SAMPLES)]
    return sample, sample.inputs(seed, 10 ** np.random.default_rng([seed, 1]).uniform(-6, 3))


@mg.op
def shrink(x: Any) -> Any:
    """An op of its own, or a sign planted in `multiply` would be flipped back here."""
    return 1e-8 * x


@shrink.backward
def _(grad: Any, out: Any, x: Any) -> Any:
    return 1e-8 * grad


def ours(f: Callable, arrays: list[np.ndarray]) -> Any:
    return mg.gradcheck(f, *arrays, raise_on_failure=False)


def pytorchs(f: Callable, arrays: list[np.ndarray], fast_mode: bool) -> bool:
    import torch

    class Wrapped(torch.autograd.Function):
        @staticmethod
        def forward(context: Any, *inputs: Any) -> Any:
            context.inputs = [mg.tensor(x.detach().numpy(), requires_grad=True) for x in inputs]
            context.out = f(*context.inputs)
            return torch.from_numpy(context.out.numpy())

        @staticmethod
        def backward(context: Any, grad: Any) -> Any:
            found = mg.gradients(context.out, context.inputs, grad.numpy())
            return tuple(torch.from_numpy(gradient.numpy()) for gradient in found)

    inputs = [torch.tensor(x, requires_grad=True) for x in arrays]
    options = {"fast_mode": fast_mode, "raise_exception": False}
    with np.errstate(all="ignore"):
        return torch.autograd.gradcheck(Wrapped.apply, inputs, **options)


def study(check: Checker, trials: int) -> dict[str, str]:
    """One checker's column of the table."""
    planted, counts = bugs(), Counter[str]()
    started = time.process_time()
    for bug in planted:
        with bug.planted():
            report = check(bug.sample.function, bug.sample.inputs())
        counts[bug.way] += not report
        counts["blamed"] += bug.is_blamed_by(report)
    halfway = time.process_time()
    for bug in planted:
        with bug.planted():
            tiny = check(lambda *xs, f=bug.sample.function: shrink(f(*xs)), bug.sample.inputs())
        counts["tiny"] += not tiny
    resumed = time.process_time()
    alarms = sum(not check(sample.function, x) for sample, x in map(trial, range(trials)))
    each = len(planted) // len(WAYS)
    return {f"Caught: {way} (of {each})": str(counts[way]) for way in WAYS} | {
        f"Op and argument named (of {len(planted)})": str(counts["blamed"]),
        f"Caught with the output × 1e-8 (of {len(planted)})": str(counts["tiny"]),
        f"False alarms (of {trials:,})": str(alarms),
        "CPU seconds, planted bugs": f"{halfway - started:.1f}",
        "CPU seconds, correct ops": f"{time.process_time() - resumed:.1f}",
    }


def million() -> str:
    """Our checker on a large input, with a right rule and with one wrong element."""
    x, started = np.random.default_rng(0).normal(size=(1000, 1000)), time.process_time()
    passed, halfway = ours(mg.tanh, [x]).passed, time.process_time()
    with Bug(SAMPLES["tanh"], 0, "one element").planted():
        index = ours(mg.tanh, [x]).index
    return (
        f"tanh of a million elements: passed={passed} in {halfway - started:.1f} CPU seconds; "
        f"with element (500, 0) wrong, found {index} in {time.process_time() - halfway:.1f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=10_000, help="checks of correct ops")
    trials = parser.parse_args().trials
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    checkers: dict[str, Checker] = {
        "`mg.gradcheck`": ours,
        f"PyTorch {torch.__version__}": partial(pytorchs, fast_mode=False),
        "with `fast_mode`": partial(pytorchs, fast_mode=True),
    }
    columns = [study(check, trials) for check in checkers.values()]
    print(f"| | {' | '.join(checkers)} |\n|---|{'--:|' * len(checkers)}")
    for row in columns[0]:
        print(f"| {row} | {' | '.join(column[row] for column in columns)} |")
    print(f"\n{million()}")


if __name__ == "__main__":
    main()
