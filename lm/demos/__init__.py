"""Worked examples. Each is a module whose `run()` computes its numbers and returns a Demo."""

import importlib
from types import ModuleType

from lm.demos.report import Demo
from lm.errors import UserError
from lm.models.base import fork_rng
from lm.options import suggest

# In the order of a course. A name's hyphen is its module's underscore.
DEMOS = [
    "counts",
    "chain-rule",
    "bigram",
    "logistic",
    "activations",
    "xor",
    "learning-rate",
    "optimizers",
    "bengio",
    "convolution",
    "rnn",
    "gru",
    "vanishing",
]


def script(name: str) -> ModuleType:
    if name not in DEMOS:
        raise UserError(f"there is no demo {name!r}.{suggest(name, DEMOS)} `lm demo` lists them.")
    return importlib.import_module(f"lm.demos.{name.replace('-', '_')}")


def summary(name: str) -> str:
    return str(script(name).__doc__).splitlines()[0].removesuffix(".")


def demo(name: str) -> Demo:
    """Run a worked example. It gives the same numbers every time."""
    with fork_rng(0):
        return script(name).run()
