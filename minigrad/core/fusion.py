"""A fused op: a composition of other ops that counts as one node of the graph."""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import operands
from minigrad.core.acceleration import accelerated
from minigrad.core.backward import backpropagate
from minigrad.core.graph import Node
from minigrad.core.modes import enable_grad, mode
from minigrad.core.operation import Op, built_in
from minigrad.core.subgraph import run_with_vjp
from minigrad.core.tensors import Tensor

Kernel = Callable[..., tuple[Array, Callable[[Array], Sequence[Array]]]]

LARGE = 1 << 15  # elements: it runs many ops, so generated code pays sooner than for one


class Fused(Op):
    """See `fused`. Here `forward` is the definition."""

    own_kernel: Kernel | None = None
    always_opened = False  # whether drawings always show the ops of its definition

    def kernel(self, function: Kernel) -> Kernel:
        """Declare `function(*args)`, on raw arrays, which returns (out, backward).

        `backward(grad)` returns a gradient for each argument. It may be called again, so it must
        not spoil what the kernel saved.
        """
        self.own_kernel = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return (super().__call__ if mode.get().fusing else self.forward)(*args, **kwargs)

    def evaluate(self, args: tuple, values: list, kwargs: dict, needed: bool) -> tuple[Array, Any]:
        if self.own_kernel:
            return self.own_kernel(*_in_widest_dtype(values), **kwargs)
        return run_with_vjp(accelerated(self.plainly, values, LARGE), args, values, kwargs)

    def unchecked_vjp(self, node: Node, grad: Array) -> Sequence[Any]:
        if not isinstance(grad, Tensor):
            return super().unchecked_vjp(node, grad)
        # A kernel's gradient has no graph, so for higher derivatives we run the definition again.
        # Each input gets a fresh node, or one that is passed twice would count twice.
        with enable_grad():
            args = [x * 1 if _learns(x) else x for x in operands.as_tensors(node)]
            out = self.forward(*args, **node.kwargs)
            wanted = {x.node for x in args if _learns(x)}
            grads = backpropagate(out.node or out, grad, True, wanted)
        return [grads.get(x.node, x.detach() * 0) if _learns(x) else None for x in args]


def _learns(x: Any) -> bool:
    return isinstance(x, Tensor) and x.requires_grad


def _in_widest_dtype(values: list) -> list:
    """A kernel may work in place, so its floats all arrive in one dtype."""
    floats = {id(v): v.dtype for v in values if backend.is_array(v) and v.dtype.kind == "f"}
    dtype = operands.FLOAT64 if operands.FLOAT64 in floats.values() else operands.FLOAT32
    return [v.astype(dtype, copy=False) if id(v) in floats else v for v in values]


def fused(definition: Callable[..., Array]) -> Fused:
    """Make a fused op from its definition in ordinary ops.

    On large inputs the compiler generates its kernel, unless you declare one of your own. The
    definition is what the op means: it runs under `unfused()`, and gives the higher derivatives.
    """
    return Fused(definition)


def composite(definition: Callable[..., Array]) -> Fused:
    """`fused`, for our own ops. The docstring holds the formulas that drawings print."""
    return built_in(Fused(definition))
