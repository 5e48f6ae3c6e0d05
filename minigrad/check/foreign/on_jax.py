"""A call of a JAX function, as a Problem. Its inputs, and the function too, may be pytrees."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import copy
from functools import partial
from typing import Any

import numpy as np

from minigrad.check.foreign import Loaded, calls_to
from minigrad.check.nested import numbers_as_arrays
from minigrad.check.problem import Arrays, Problem, Suspect, separately
from minigrad.check.randomness import reseed
from minigrad.check.source import CRASHES, argument_names, defined_at, name_of

jax = Loaded("jax")


class JaxCall:
    """`run(*arrays)` is f as a function of the arrays to check: all floats but the `constants`."""

    def __init__(
        self,
        f: Any,
        inputs: tuple,
        rewind: Callable,
        in_float64: bool = True,
        constants: Collection[int] = (),  # places among the leaves of the inputs
    ) -> None:
        self.rewind, self.in_float64 = rewind, in_float64
        tree = (*numbers_as_arrays(inputs), f)
        owners = [*argument_names(f, len(inputs)), ""]
        pairs, structure = jax.tree_util.tree_flatten_with_path(tree)
        chosen = {i: x for i, (_, x) in enumerate(pairs) if _is_floats(x) and i not in constants}
        keys = [pairs[i][0] for i in chosen]
        self.names = [(owners[k[0].idx] + jax.tree_util.keystr(k[1:])).lstrip(".") for k in keys]
        self.arrays = [np.array(x, np.float64) for x in chosen.values()]

        def run(*arrays: Any) -> list[Any]:
            moved = dict(zip(chosen, arrays, strict=True))
            *args, function = structure.unflatten(moved.get(i, x) for i, (_, x) in enumerate(pairs))
            return _floats_in(function(*args))

        self._use(run)

    def _use(self, run: Callable) -> None:
        """Compile it, since it will run many times, unless it branches on its values."""
        self.plain, self.run, self.vjp = run, run, partial(_vjp, run)
        with suppress(*CRASHES):
            compiled = jax.jit(run)
            with self._precision():
                self.rewind()
                compiled(*self._on_device(self.arrays))
            self.run, self.vjp = compiled, jax.jit(partial(_vjp, compiled), static_argnums=0)

    def problem(self) -> Problem:
        return Problem(self.names, self.arrays, self.forward, self.backward)

    def forward(self, arrays: Arrays, run: Callable | None = None) -> Arrays:
        with self._precision():
            self.rewind()
            return [np.array(out) for out in (run or self.run)(*self._on_device(arrays))]

    def backward(self, arrays: Arrays, upstreams: Arrays, seed: int) -> list[Any]:
        def vjp(chosen: list[int]) -> Arrays:
            with self._precision():
                self.rewind()
                found = self.vjp(tuple(chosen), self._on_device(arrays), upstreams)
                reseed(seed)  # JAX's random numbers come from keys, so it has drawn none of ours
                return [np.array(gradient) for gradient in found]

        return separately(vjp, len(arrays))

    def derivative(self, upstreams: Arrays) -> JaxCall:
        """The backward pass as a function of the inputs and of its upstream gradients."""
        call, n = copy(self), len(self.arrays)
        call.names, call.arrays = self.names + ["grad"] * len(upstreams), self.arrays + upstreams
        call._use(lambda *arrays: _vjp(self.plain, tuple(range(n)), arrays[:n], arrays[n:]))
        return call

    def suspects(self) -> Iterator[Suspect]:
        """Each call of a `custom_vjp` or `custom_jvp`, by the arguments that move with ours."""
        codes = [
            inspect.unwrap(kind.__call__).__code__ for kind in (jax.custom_vjp, jax.custom_jvp)
        ]

        def calls(problem: Problem) -> list:
            with jax.disable_jit():  # so that the arguments are values
                run = partial(self.forward, problem.arrays, self.plain)
                return calls_to(
                    codes, run, lambda variables: (variables["self"], variables["args"])
                )

        problem = self.problem()
        here, there = calls(problem), calls(problem.nearby(np.random.default_rng(0)))
        for ((op, args), line), ((other, moved), _) in zip(here, there, strict=False):
            leaves, others = jax.tree.leaves(args), jax.tree.leaves(moved)
            is_ours = op is other and not op.__module__.startswith("jax.")
            if is_ours and not any(isinstance(x, jax.core.Tracer) for x in leaves):  # as in vmap
                fixed = [i for i, x in enumerate(leaves) if not _differ(x, others[i])]
                call = partial(JaxCall, op, args, in_float64=self.in_float64, constants=fixed)
                source = defined_at(getattr(op, "bwd", None) or op.jvp)
                if len(fixed) < len(leaves):
                    yield Suspect(name_of(op), call, lambda _, source=source: source, line)  # type: ignore[misc]

    def _precision(self) -> AbstractContextManager:
        if not self.in_float64:
            return nullcontext()
        return (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True)

    def _on_device(self, arrays: Arrays) -> list[Any]:
        return [jax.device_put(x.astype(float if self.in_float64 else np.float32)) for x in arrays]


def _vjp(run: Callable, chosen: tuple[int, ...], arrays: Any, upstreams: Any) -> list[Any]:
    def of_chosen(moved: dict[int, Any]) -> list[Any]:
        return run(*[moved.get(i, x) for i, x in enumerate(arrays)])

    outputs, vjp = jax.vjp(of_chosen, {i: arrays[i] for i in chosen})
    (found,) = vjp([jax.numpy.asarray(u, y.dtype) for u, y in zip(upstreams, outputs, strict=True)])
    return [found[i] for i in chosen]


def _floats_in(result: Any) -> list[Any]:
    found = [x for x in jax.tree.leaves(result) if _is_floats(x)]
    if not found:
        kind = f"an array of {result.dtype}" if hasattr(result, "dtype") else type(result).__name__
        raise TypeError(f"gradcheck: the function must return arrays of floats, not {kind}")
    return found


def _is_floats(x: Any) -> bool:
    return isinstance(x, jax.Array | np.ndarray) and jax.numpy.issubdtype(x.dtype, np.floating)


def _differ(a: Any, b: Any) -> bool:
    return _is_floats(a) and not np.array_equal(a, b)
