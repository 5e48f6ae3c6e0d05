"""The compiler: it runs a function once on stand-ins for its arrays, and generates code for that.

    record     recording, tracers, functions: the function's array code becomes a graph (ir)
    guard      guards, purity: what must hold for a later call to do the same
    simplify   simplify, lookups: a few rewrites, mostly of the products in a loop
    schedule   schedule: the values are fused into kernels, and put in order
    plan       calls, memory: each loop's steps, and memory by lifetime
    emit       cpu/, gpu/: LLVM's vector code for each kernel, or CUDA C
    run        cpu/, gpu/: one native call on every core, or one CUDA graph

The engine never depends on it for a result. docs/compiler.md follows one function through it.
"""

import functools
import importlib
from collections.abc import Callable
from types import MethodType
from typing import Any

from minigrad.core import acceleration


def compile(function: Callable) -> Any:
    """A function that does what this one does, by generated code where that is sure to be right.

    It may be a forward pass, or a whole step with `backward()` and `optimizer.step()`. Otherwise it
    runs plainly, and its `report()` says why.
    """
    return importlib.import_module("minigrad.compiler.compiled").Compiled(function)


def _compiled_once(function: Callable) -> Callable:
    if isinstance(function, MethodType):
        owner: Any = function.__self__
        return MethodType(_for_class(function.__func__, owner.__class__), owner)
    if "compiled" not in vars(function):
        vars(function)["compiled"] = compile(function)
    return vars(function)["compiled"]


@functools.cache
def _for_class(method: Any, kind: Any) -> Any:
    """Each class has its own, so that one that can't be compiled doesn't hold back the others."""
    return compile(method)


acceleration.compiler = _compiled_once
