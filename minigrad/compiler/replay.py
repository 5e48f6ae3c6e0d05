"""The Python function that stands for a recorded call: its guards, its program, and its effects."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.compiler import layouts
from minigrad.core import random, versions
from minigrad.core.modes import mode
from minigrad.core.tensors import Tensor
from minigrad.cores import get_num_threads

MISS, FAILED = object(), object()  # a guard failed before the program ran; an assumption, in it

TEMPLATE = """\
def replay(function, args, kwargs, program):
    try:
{before}
        if program is None: return None
        inputs = [{inputs}]
{checks}
    except Exception:
        return MISS
    arrays = program.allocate(inputs)
    [{outputs}] = arrays[{count}:{end}]
    try:
        program.run(arrays)
        if not program.finished.value: return FAILED
{effects}
        return result
    except BaseException:  # such as Ctrl-C. If the weights have changed, the step counts must too
        if not program.finished.value: raise
{effects}
        raise
"""

NAMES: dict[str, Any] = {
    "MISS": MISS,
    "FAILED": FAILED,
    "Tensor": Tensor,
    "array": np.array,
    "mode": mode,
    "get_device": backend.get_device,
    "get_num_threads": get_num_threads,
    "writeable": operator.attrgetter("flags.writeable"),
    "span": layouts.span,
    "strided": layouts.strided,
    "block": versions.block,
    "note_change": versions.note_change,
    "changed_since": versions.changed_since,
}


def text(
    before: list[str], inputs: list[str], checks: list[str], outputs: list[str], effects: list[str]
) -> str:
    return TEMPLATE.format(
        before=_indented(before),
        inputs=", ".join(inputs),
        checks=_indented(checks),
        outputs=", ".join(outputs),
        count=len(inputs),
        end=len(inputs) + len(outputs),
        effects=_indented(effects),
    )


def function(source: str, title: str, names: dict[str, Any]) -> Callable:
    names = names | NAMES | {"rng": random.generator()}
    exec(compile(source, f"<replay of {title}>", "exec"), names)
    return names["replay"]


def alias_checks(written: list[str], read: list[str], on_gpu: bool) -> list[str]:
    """The kernels take it that nothing else shares the memory that they change."""
    if not written:
        return []
    blocks, are_writeable = "set(map(block, changing))", "True"
    if not on_gpu:  # the same, but sooner for the usual array
        blocks = "{id(x) if x.base is None else block(x) for x in changing}"
        are_writeable = "all(map(writeable, changing))"
    return [
        f"changing = [{', '.join(written)}]",
        f"written = {blocks}",
        f"if len(written) < {len(written)} or not {are_writeable}: return MISS",
        f"if not written.isdisjoint(map(block, [{', '.join(read)}])): return MISS",
    ]


def _indented(lines: list[str]) -> str:
    return "\n".join(" " * 8 + line for line in lines)
