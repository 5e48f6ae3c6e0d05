"""A fused op: a plain definition, and a kernel that gives the same first derivative faster."""

from collections.abc import Callable, Sequence
from typing import Any

from minigrad.backend import Array, is_array
from minigrad.core.derivatives import pull_back
from minigrad.core.graph import Node, enable_grad, mode
from minigrad.core.operation import FLOAT32, FLOAT64, Op
from minigrad.core.structure import identity
from minigrad.core.tensors import Tensor

Backward = Callable[[Array], Sequence[Array]]
Kernel = Callable[..., tuple[Array, Backward]]


class Fused(Op):
    """See `fused`. Here `forward` is the definition."""

    fast: Kernel

    def __init__(self, definition: Callable[..., Array]) -> None:
        super().__init__(definition)
        # The kinds of dtype that become floats. A user's integers may well be ids or masks.
        self.converted = "fiub" if self.built_in else "f"

    def kernel(self, function: Kernel) -> Kernel:
        """Declare `function(*args)`, on raw arrays, which returns (out, backward).

        `backward(grad)` returns a gradient for each argument, in arrays that nothing else refers
        to. It may be called again, so it must not spoil what the kernel saved.
        """
        self.fast = function
        return function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.get().fusing:
            return Op.__call__(self, *args, **kwargs)
        return self.forward(*args, **kwargs)

    def _run(self, arrays: Sequence, kwargs: dict) -> tuple[Array, Any]:
        try:
            return self.fast(*self._in_one_dtype(arrays), **kwargs)
        except (ValueError, IndexError, TypeError, MemoryError) as error:
            raise self._explained(error, arrays) from None

    def _in_one_dtype(self, arrays: Sequence) -> Sequence:
        """Kernels work in place, so all their operands (but token ids) get the widest dtype."""
        skipped = self.names.index("targets") if "targets" in self.names else -1
        dtypes = {a.dtype for i, a in enumerate(arrays) if i != skipped and hasattr(a, "dtype")}
        if len(dtypes) == 1 and (FLOAT32 in dtypes or FLOAT64 in dtypes):
            return arrays
        dtype = FLOAT64 if FLOAT64 in dtypes else FLOAT32
        return [
            a.astype(dtype, copy=False)
            if i != skipped and is_array(a) and a.dtype.kind in self.converted
            else a
            for i, a in enumerate(arrays)
        ]

    def _all_shares(self, node: Node, given: tuple) -> Sequence[Any]:
        grad, _, *args = given
        if not isinstance(grad, Tensor):
            return self._listed(node.saved(grad), node)
        # A kernel's gradient is a constant to the graph, so higher derivatives replay the
        # definition. Each input gets a fresh node, or one that is used twice would count twice.
        needed = [isinstance(arg, Tensor) and arg.requires_grad for arg in args]
        with enable_grad():
            args = [identity(arg) if need else arg for arg, need in zip(args, needed, strict=True)]
            inputs = [arg for arg, need in zip(args, needed, strict=True) if need]
            found = iter(pull_back(self.forward(*args, **node.kwargs), inputs, grad, True))
        return [next(found) if need else None for need in needed]


def fused(definition: Callable[..., Array]) -> Fused:
    """Make a fused op from its definition in ordinary ops; then declare its `kernel`.

    The definition is what the op means. It runs under `unfused()`, gives derivatives beyond the
    first, and is what the kernel is tested against.
    """
    return Fused(definition)
