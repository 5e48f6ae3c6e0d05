"""What all optimizers share: their parameters, their running state, weight decay and clipping."""

import copy
from collections.abc import Iterable, Mapping
from types import SimpleNamespace as State
from typing import Any

import numpy as np

from minigrad import backend
from minigrad.backend import Array
from minigrad.core import versions
from minigrad.core.acceleration import accelerated
from minigrad.core.tensors import Tensor
from minigrad.files import check_state


class Group(dict):
    """Some parameters, under "params", and the settings in which they differ from the rest."""

    def __missing__(self, name: str) -> Any:
        raise KeyError(f"this group has no {name} of its own, so it uses optimizer.{name}")


class Optimizer:
    """A subclass defines `update`, and names in `state_names` the arrays that it keeps.

    The parameters may come in groups: `[{"params": [...], "lr": 0.1}, {"params": [...]}]`.
    """

    state_names: tuple[str, ...] = ()
    decoupled_decay = False

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float,
        weight_decay: float = 0.0,
        no_decay: Iterable[Tensor] = (),
    ) -> None:
        if isinstance(parameters, Tensor):
            raise TypeError("an optimizer takes a list of parameters, not one tensor")
        self.param_groups = _groups(list(parameters))
        self.parameters = [p for group in self.param_groups for p in group["params"]]
        if len(set(self.parameters)) < len(self.parameters):
            raise ValueError("a parameter is in more than one group")
        if not self.parameters:
            raise ValueError("the optimizer was given no parameters")
        for p in self.parameters:
            if not isinstance(p, Tensor) or p.node is not None:
                raise ValueError("an optimizer can update only leaf tensors, not results of ops")
        check_range(lr=lr, weight_decay=weight_decay)
        self.lr, self.weight_decay, self.no_decay = lr, weight_decay, set(no_decay)
        self.state = [self._first_state(p.array) for p in self.parameters]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self.parameters)} tensors, lr={self.lr}>"

    def _first_state(self, w: Array) -> State:
        zeros = {name: backend.xp(w).zeros(w.shape, w.dtype) for name in self.state_names}
        return State(t=0, **zeros)

    def update(self, w: Array, g: Array, state: State) -> Array:
        """One parameter's new value, from its value w and its gradient g, as arrays.

        `state` has an array for each of `state_names`, which starts at zero and may be assigned;
        and `t`, the number of this step, counted from 1.
        """
        raise NotImplementedError(f"{type(self).__name__} defines no update method")

    def zero_grad(self) -> None:
        for p in self.parameters:
            p.grad = None

    def step(self, max_norm: float | None = None) -> Tensor | None:
        """Update each parameter that has a gradient.

        With `max_norm`, the update uses the gradients scaled down, together, to at most that norm.
        It then returns the norm that they had, and changes nothing if that is not finite.
        """
        return accelerated(self._step, self.parameters)(max_norm)

    def _step(self, max_norm: float | None) -> Tensor | None:
        moving = [(p, s) for p, s in zip(self.parameters, self.state, strict=True) if _has_grad(p)]
        rules = self._rules()
        if max_norm is None or not moving:
            for p, state in moving:
                rules.get(p, self)._update(p, p.grad.array, state)
                state.t += 1
            return None
        norm, scale = _clipping([p for p, _ in moving], max_norm)
        is_finite = np.isfinite(norm)
        with np.errstate(invalid="ignore"):
            for p, state in moving:
                g = p.grad.array * scale.astype(p.dtype)
                rules.get(p, self)._update(p, g, state, only_if=is_finite)
        steps_taken = is_finite.item()
        for _, state in moving:
            state.t += steps_taken
        return Tensor(norm)

    def _rules(self) -> dict[Tensor, "Optimizer"]:
        """For a parameter whose group has settings, a copy of this optimizer with those."""
        rules: dict[Tensor, Optimizer] = {}
        for group in self.param_groups:
            if settings := {name: value for name, value in group.items() if name != "params"}:
                if unknown := [name for name in settings if not hasattr(self, name)]:
                    raise ValueError(f"{type(self).__name__} has no setting {unknown[0]!r}")
                rule = copy.copy(self)
                vars(rule).update(settings)
                rules |= dict.fromkeys(group["params"], rule)
        return rules

    def _update(self, p: Tensor, g: Array, state: State, only_if: Array = None) -> None:
        """Call `update` on copies, and then store what it gave."""
        for name in self.state_names:
            values = getattr(state, name)
            if (backend.device_of(values), values.dtype) != (p.device, p.dtype):  # p was moved
                setattr(state, name, backend.copy_to(values, p.device, p.dtype))
        after = State(t=state.t + 1, **{k: getattr(state, k).copy() for k in self.state_names})
        w = self.update(*self._decayed(p, g), after)
        if w is None:
            raise TypeError(f"{type(self).__name__}.update must return the new weights")
        if unlisted := vars(after).keys() - vars(state).keys():
            raise TypeError(f"{type(self).__name__}.state_names must list {min(unlisted)!r}")
        changes = [(getattr(state, name), getattr(after, name)) for name in self.state_names]
        for old, new in [(p.array, w), *changes]:
            old[...] = new if only_if is None else np.where(only_if, new, old)
        versions.note_change([versions.block(p.array)])

    def _decayed(self, p: Tensor, g: Array) -> tuple[Array, Array]:
        """Copies of w and g, with weight decay applied to one of them."""
        w, decay = p.array.copy(), 0 if p in self.no_decay else self.weight_decay
        if decay and self.decoupled_decay:
            return w * (1 - self.lr * decay), g.copy()
        return w, g + decay * w if decay else g.copy()  # the gradient of decay · w² / 2

    # Saving

    def state_dict(self, copy: bool = True) -> dict[str, np.ndarray]:
        """The step counts and the running state, as NumPy arrays: copies, unless that is waived."""
        return {
            f"{i}.{name}": backend.copy_to(value, "cpu") if copy else backend.to_host(value)
            for i, state in enumerate(self.state)
            for name, value in vars(state).items()
        }

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        arrays = {name: backend.to_host(backend.raw(value)) for name, value in saved.items()}
        if "steps" in arrays:
            arrays = self._from_version_1(arrays)
        own = [(i, k, v) for i, state in enumerate(self.state) for k, v in vars(state).items()]
        check_state(arrays, {f"{i}.{name}": np.shape(value) for i, name, value in own})
        for i, (p, state) in enumerate(zip(self.parameters, self.state, strict=True)):
            state.t = int(arrays[f"{i}.t"])
            for name in self.state_names:
                setattr(state, name, backend.copy_to(arrays[f"{i}.{name}"], p.device, p.dtype))

    def _from_version_1(self, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """That had the step counts in one array, and nothing more for SGD with no momentum."""
        upgraded = {f"{i}.t": t for i, t in enumerate(arrays.pop("steps").ravel())}
        for i, p in enumerate(self.parameters):
            for name, scale in zip(self.state_names, self.scales_in_version_1(), strict=False):
                absent = np.zeros(p.shape) if name == "velocity" else None
                if (values := arrays.pop(f"{i}.{name}", absent)) is not None:
                    upgraded[f"{i}.{name}"] = values * scale
        return upgraded | arrays

    def scales_in_version_1(self) -> list[float]:
        """What each array of the state has to be multiplied by, if that version saved it."""
        return [1.0] * len(self.state_names)


def _groups(given: list) -> list[Group]:
    are_groups = bool(given) and all(isinstance(each, dict) for each in given)
    groups = [Group(each) for each in (given if are_groups else [{"params": given}])]
    for group in groups:
        if "params" not in group:
            raise ValueError('a group lists its parameters under "params"')
        listed = [group["params"]] if isinstance(group["params"], Tensor) else group["params"]
        group["params"] = list(dict.fromkeys(listed))  # a tied weight is updated once
        check_range(**{name: group[name] for name in ("lr", "weight_decay") if name in group})
    return groups


def _has_grad(p: Tensor) -> bool:
    if p.grad is not None and p.grad.shape != p.shape:
        raise ValueError(f"a gradient of shape {p.grad.shape} for a parameter {p.shape}")
    return p.grad is not None


def _clipping(parameters: list[Tensor], max_norm: float) -> tuple[Array, Array]:
    """The norm of all the gradients as one vector, and the factor that limits it to max_norm."""
    check_range(max_norm=max_norm)
    # In float32, the square of a large gradient would overflow.
    squares = [(p.grad.array.astype(np.float64) ** 2).sum(keepdims=True) for p in parameters]
    norm = np.sqrt(np.stack([each.reshape(()) for each in squares]).sum(keepdims=True)).reshape(())
    return norm, np.minimum(max_norm / (norm + 1e-6), 1)


def clip_grad_norm(parameters: Iterable[Tensor], max_norm: float) -> Tensor:
    """Scale the gradients down, together, until their norm is at most this. Returns what it was.

    If that is not finite, the gradients are left as they are.
    """
    given = [parameters] if isinstance(parameters, Tensor) else parameters
    moving = [p for p in dict.fromkeys(given) if _has_grad(p)]
    if not moving:
        return Tensor(np.zeros(()))
    norm, scale = _clipping(moving, max_norm)
    scale = np.where(np.isfinite(norm), scale, 1)
    for p in moving:
        p.grad = p.grad.detach() * Tensor(scale.astype(p.dtype))
    return Tensor(norm)


def check_range(below: float = np.inf, **settings: float) -> None:
    for name, value in settings.items():
        if not 0 <= value < below and not value == below == np.inf:
            limit = "" if below == np.inf else f" and below {below}"
            raise ValueError(f"{name} must be at least 0{limit}, not {value}")
