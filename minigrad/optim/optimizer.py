"""What all optimizers share: their parameters, their running state, and clipping."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.graph import Writes
from minigrad.core.tensors import Tensor, wrap
from minigrad.files import check_state


class Optimizer:
    """A subclass gives `update(w, g, *state, scale, *constants)`, which changes w and the state.

    `scale` clips g. It works in place and element by element, so the backend can run it in blocks
    or as one GPU kernel.
    """

    update: ClassVar[Callable[..., None]]
    state_names: tuple[str, ...] = ()

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        weight_decay: float = 0.0,
        no_decay: Iterable[Tensor] = (),
    ) -> None:
        if isinstance(parameters, Tensor):
            raise TypeError("an optimizer takes a list of parameters, not one tensor")
        self.parameters = list(dict.fromkeys(parameters))  # a tied weight is updated once
        if not self.parameters:
            raise ValueError("the optimizer was given no parameters")
        for p in self.parameters:
            if not isinstance(p, Tensor) or p.node is not None:
                raise ValueError("an optimizer can update only leaf tensors, not results of ops")
        check_range(lr=lr, weight_decay=weight_decay)
        self.lr, self.weight_decay, self.no_decay = lr, weight_decay, set(no_decay)
        self.steps = dict.fromkeys(self.parameters, 0)
        self.state: dict[Tensor, list[Array]] = {}
        self._joined: dict[tuple, list[Array]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_joined": {}}  # a copy's state is no view of these arrays

    def constants(self, t: int, decay: float) -> tuple[Any, ...]:
        """The numbers that `update` needs at step t, counted from 1."""
        raise NotImplementedError

    def zero_grad(self) -> None:
        for p in self.parameters:
            p.grad = None

    def step(self, max_norm: float | None = None) -> None:
        """Update each parameter that has a gradient.

        With `max_norm`, it is as if `clip_grad_norm` had been called first, but the gradients
        stay as they are, which saves a pass over them.
        """
        moving = [p for p in self.parameters if p.grad is not None]
        if not moving:
            return
        scale = None if max_norm is None else _clipping(moving, max_norm)[1]
        groups: dict[tuple, list[Tensor]] = {}
        for p in moving:
            w = p.array
            if p.grad.array.shape != w.shape:
                raise ValueError(f"a gradient of shape {p.grad.shape} for a parameter {w.shape}")
            t = self.steps[p] = self.steps[p] + 1
            decay = self.weight_decay if self.weight_decay and p not in self.no_decay else 0.0
            groups.setdefault((t, decay, w.dtype, type(w)), []).append(p)
        Writes.note(*[p.array for p in moving])
        for (t, decay, _, _), group in groups.items():
            self._update(group, (scale, *self.constants(t, decay)))

    def _update(self, group: list[Tensor], constants: tuple) -> None:
        """Update each large parameter where it lies, and the small ones as a single vector."""
        device, dtype = backend.routines(group[0].array), group[0].dtype
        small, jobs = [], []
        for p in group:
            if p.array.size < device.JOIN_BELOW:
                small.append(p)
            else:
                jobs.append([p.array, p.grad.array.astype(dtype, copy=False), *self._state(p)])
        w, pieces, *state = self._joined_arrays(small) if small else (None, [])
        if small:
            np.concatenate([p.array for p in small], axis=None, out=w)
            g = np.concatenate([p.grad.array for p in small], axis=None, dtype=dtype)
            jobs.append([w, g, *state])
        device.apply(type(self).update, jobs, *constants)
        for p, values in zip(small, pieces, strict=True):
            p.array[...] = values

    def _state(self, p: Tensor) -> list[Array]:
        """A parameter's state, which starts at zero and follows it to any device or dtype."""
        w, state = p.array, self.state.get(p)
        if state is None:
            state = self.state[p] = [backend.xp(w).zeros_like(w) for _ in self.state_names]
        elif state and (type(state[0]) is not type(w) or state[0].dtype != w.dtype):
            state = self.state[p] = [backend.copy_to(s, p.device, w.dtype) for s in state]
            self._joined.clear()
        return state

    def _joined_arrays(self, group: list[Tensor]) -> list[Any]:
        """Room for the group's weights as one vector, its pieces, and the state as such vectors.

        Each parameter's own state becomes a view of those.
        """
        key = (tuple(map(id, group)), group[0].dtype)
        if key not in self._joined:
            states = zip(*[self._state(p) for p in group], strict=True)
            joined = [np.concatenate(state, axis=None) for state in states]
            for p, *views in zip(group, *[_pieces(whole, group) for whole in joined], strict=True):
                self.state[p] = views
            w = np.empty(sum(p.size for p in group), group[0].dtype)
            self._joined = {k: v for k, v in self._joined.items() if set(k[0]).isdisjoint(key[0])}
            self._joined[key] = [w, _pieces(w, group), *joined]
        return self._joined[key]

    def state_dict(self) -> dict[str, np.ndarray]:
        """Copies of the step counts and the running state, as NumPy arrays."""
        saved = {"steps": np.array(list(self.steps.values()))}
        for i, p in enumerate(self.parameters):
            for name, values in zip(self.state_names, self._state(p), strict=True):
                saved[f"{i}.{name}"] = backend.copy_to(values, "cpu")
        return saved

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        names = {p: [f"{i}.{name}" for name in self.state_names] for i, p in enumerate(self.steps)}
        shapes = {name: p.shape for p in names for name in names[p]}
        check_state(saved, {"steps": (len(self.steps),), **shapes})
        arrays = {name: backend.raw(value) for name, value in saved.items()}
        self.steps = dict(zip(self.parameters, arrays["steps"].tolist(), strict=True))
        self._joined.clear()
        for p in self.parameters:
            self.state[p] = [backend.copy_to(arrays[name], p.device, p.dtype) for name in names[p]]


def _pieces(vector: Array, group: list[Tensor]) -> list[Array]:
    """Views of a joined vector, in the shapes of the group's parameters."""
    pieces, start = [], 0
    for p in group:
        stop = start + p.array.size
        pieces.append(vector[start:stop].reshape(p.array.shape))
        start = stop
    return pieces


def _clipping(parameters: list[Tensor], max_norm: float) -> tuple[Array, Any]:
    """The gradients' norm, and what to multiply them by (None for 1), without waiting for a GPU."""
    check_range(max_norm=max_norm)
    gradients = [p.grad.array for p in parameters]
    return backend.routines(gradients[0]).clipping(gradients, max_norm)


def clip_grad_norm(parameters: Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale the gradients down, together, until their norm is at most this. Returns what it was."""
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    moving = [p for p in dict.fromkeys(given) if p.grad is not None]
    if not moving:
        return wrap(np.zeros(()))
    norm, scale = _clipping(moving, max_norm)
    if scale is not None:
        for p in moving:
            p.grad = wrap((p.grad.array * scale).astype(p.dtype, copy=False))
    return wrap(norm)


def check_range(below: float = np.inf, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < below and not value == below == np.inf:
            limit = "" if below == np.inf else f" and below {below}"
            raise ValueError(f"{name} must be at least 0{limit}, not {value}")
