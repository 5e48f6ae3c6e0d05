"""Module: an object that holds parameters, and other modules, in its attributes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np

from minigrad import backend
from minigrad.core.creation import tensor
from minigrad.core.graph import clock, no_grad, scope
from minigrad.core.tensors import Tensor
from minigrad.files import check_state


class Parameter(Tensor):
    """A tensor that is learnt. Unless given a name, it takes that of its attribute."""

    __slots__ = ()

    def __init__(self, data: Any, name: str | None = None) -> None:
        super().__init__(tensor(data, requires_grad=True).array, requires_grad=True)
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
        if isinstance(value, Parameter) and value.name is None:
            value.name = name
        super().__setattr__(name, value)

    def _contents(self) -> Iterator[tuple[str, Any]]:
        """Every module and parameter inside, by path. One that is shared comes just once."""
        seen: set[int] = set()

        def visit(path: str, value: Any) -> Iterator[tuple[str, Any]]:
            if isinstance(value, Module | Parameter):
                if id(value) in seen:
                    return
                seen.add(id(value))
                yield path, value
            if isinstance(value, Module):
                children: Any = vars(value).items()
            elif isinstance(value, dict):
                children = value.items()
            else:
                children = enumerate(value) if isinstance(value, list | tuple) else ()
            for key, child in children:
                if isinstance(child, Module | Parameter | list | tuple | dict):
                    yield from visit(f"{path}.{key}" if path else str(key), child)

        return visit("", self)

    def named_modules(self) -> list[tuple[str, Module]]:
        return [(path, value) for path, value in self._contents() if isinstance(value, Module)]

    def named_parameters(self) -> list[tuple[str, Parameter]]:
        return [(path, value) for path, value in self._contents() if isinstance(value, Parameter)]

    def parameters(self) -> list[Parameter]:
        return [parameter for _, parameter in self.named_parameters()]

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def train(self, training: bool = True) -> Self:
        """Switch dropout on."""
        for _, module in self.named_modules():
            module.training = training
        return self

    def eval(self) -> Self:
        """Switch dropout off."""
        return self.train(False)

    def to(self, device: str) -> Self:
        """Move the parameters to "cpu" or "cuda"."""
        backend.routines_on(device)
        for parameter in self.parameters():
            if parameter.device != device:
                parameter.array, parameter.grad = backend.copy_to(parameter.array, device), None
        return self

    def astype(self, dtype: Any) -> Self:
        """Change the parameters to float32 or float64."""
        for parameter in self.parameters():
            parameter.array, parameter.grad = tensor(parameter, True, dtype=dtype).array, None
        return self

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the parameters, by path, as NumPy arrays."""
        return {path: parameter.numpy() for path, parameter in self.named_parameters()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Copy these values into the parameters. If any doesn't fit, none is changed."""
        parameters = dict(self.named_parameters())
        check_state(state, {path: parameter.shape for path, parameter in parameters.items()})
        with no_grad():
            for path, parameter in parameters.items():
                parameter[...] = state[path]

    def __repr__(self) -> str:
        shapes = ", ".join(f"{path}: {p.shape}" for path, p in self.named_parameters())
        return f"{type(self).__name__}({shapes})"
