"""Module: an object that holds parameters, and other modules, in its attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from minigrad import backend
from minigrad.core.creation import tensor
from minigrad.core.graph import clock
from minigrad.core.modes import no_grad, scope
from minigrad.core.tensors import Tensor
from minigrad.files import check_state


class Parameter(Tensor):
    """A tensor that is learnt. Unless given a name, it takes that of its attribute."""

    __slots__ = ()

    def __init__(self, data: Any, name: str | None = None) -> None:
        super().__init__(tensor(data, requires_grad=True).array, requires_grad=True)
        self.name = name


class Buffer(Tensor):
    """A tensor that is saved and moved with its module, but isn't learnt: a running mean, say."""

    __slots__ = ()

    def __init__(self, data: Any, name: str | None = None) -> None:
        super().__init__(tensor(data).array)
        self.name = name


class Module:
    """Subclass it, set parameters and modules as attributes (or in lists), and define `forward`."""

    training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        token = scope.set((*scope.get(), (self, next(clock))))  # drawings put a box round it
        try:
            return self.forward(*args, **kwargs)
        finally:
            scope.reset(token)

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Parameter | Buffer):
            value.name = value.name or name
        elif isinstance(old := vars(self).get(name), Parameter | Buffer) and value is not None:
            kind = type(old).__name__
            raise TypeError(
                f"{type(self).__name__}.{name} is a {kind}, and a {type(value).__name__} in its "
                f"place would never be trained or saved. Assign a {kind}; or inside `with "
                f"mg.no_grad():` change its values, with {name}[...] = values or {name} -= step"
            )
        super().__setattr__(name, value)

    def _children(self) -> Iterator[tuple[str, Module | Tensor]]:
        """The modules, parameters and buffers in its attributes, and in their lists and dicts."""

        def visit(path: str, value: Any) -> Iterator[tuple[str, Any]]:
            value = getattr(value, "__wrapped__", value)  # as a compiled module has
            if isinstance(value, Module | Parameter | Buffer):
                yield path, value
            elif isinstance(value, list | tuple | dict):
                for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                    yield from visit(f"{path}.{key}", item)

        for name, value in vars(self).items():
            yield from visit(name, value)

    def _contents(self) -> Iterator[tuple[str, Any]]:
        """Every module, parameter and buffer inside, by path. A shared one comes just once."""
        seen: set[int] = set()

        def visit(path: str, value: Any) -> Iterator[tuple[str, Any]]:
            if id(value) not in seen:
                seen.add(id(value))
                yield path, value
                for name, child in value._children() if isinstance(value, Module) else ():
                    yield from visit(f"{path}.{name}" if path else name, child)

        return visit("", self)

    def named_modules(self) -> list[tuple[str, Module]]:
        return [(path, value) for path, value in self._contents() if isinstance(value, Module)]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(path, value) for path, value in self._contents() if isinstance(value, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def named_buffers(self) -> list[tuple[str, Buffer]]:
        return [(path, value) for path, value in self._contents() if isinstance(value, Buffer)]

    def _tensors(self) -> dict[str, Tensor]:
        return {path: value for path, value in self._contents() if isinstance(value, Tensor)}

    def freeze(self) -> Self:
        """Stop its parameters from learning: they get no gradients, so optimizers pass them by."""
        for parameter in self.parameters():
            parameter.requires_grad, parameter.grad = False, None
        return self

    def unfreeze(self) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = True
        return self

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, training: bool = True) -> Self:
        """Switch dropout and batch statistics on, here and in every module inside."""
        self.training = training
        for _, child in self._children():
            # A module may refer back to the one that holds it.
            if isinstance(child, Module) and not (
                child.training == training and _holds(child, self)
            ):
                child.train(training)
        return self

    def eval(self) -> Self:
        """Switch them off."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move the parameters and buffers to "cpu" or "cuda"."""
        backend.library(device)
        for x in self._tensors().values():
            if x.device != device:
                x.array, x.grad = backend.copy_to(x.array, device), None
        return self

    def astype(self, dtype: Any) -> Self:
        """Change the parameters, and the buffers that hold floats, to float32 or float64."""
        for x in self._tensors().values():
            if x.dtype.kind == "f":
                x.array, x.grad = tensor(x, True, dtype=dtype).array, None
        return self

    def state_dict(self, copy: bool = True) -> dict[str, np.ndarray]:
        """The parameters and buffers, by path, as NumPy arrays: copies, unless that is waived."""
        tensors = self._tensors().items()
        return {path: x.numpy() if copy else backend.to_host(x.array) for path, x in tensors}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy these values into the parameters and buffers. If any doesn't fit, none changes."""
        tensors = self._tensors()
        check_state(state, {path: x.shape for path, x in tensors.items()})
        with no_grad():
            for path, x in tensors.items():
                x[...] = state[path]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{path}: {p.shape}" for path, p in self.named_parameters())
        return f"{type(self).__name__}({shapes})"


def _holds(outer: Module, inner: Module) -> bool:
    return any(module is inner for _, module in outer.named_modules())
