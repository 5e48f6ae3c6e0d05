"""The update rules, as their papers give them. w is a parameter, and g its gradient."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad.backend import Array
from minigrad.optim.optimizer import Optimizer, State, check_range


class SGD(Optimizer):
    """Stochastic gradient descent, with momentum (Polyak, 1964)."""

    state_names = ("velocity",)

    def __init__(
        self, parameters: Iterable[Any], lr: float = 1e-3, momentum: float = 0.0, **decay: Any
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(momentum=momentum)
        self.momentum = momentum

    def update(self, w: Array, g: Array, state: State) -> Array:
        if not self.momentum:
            return w - self.lr * g
        state.velocity = self.momentum * state.velocity + g
        return w - self.lr * state.velocity


class Adam(Optimizer):
    """Kingma and Ba (2015), algorithm 1: m and v estimate the mean of g and of g²."""

    state_names = ("m", "v")

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        **decay: Any,
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(below=1, beta1=betas[0], beta2=betas[1])
        check_range(eps=eps)
        self.betas, self.eps = betas, eps

    def update(self, w: Array, g: Array, state: State) -> Array:
        β1, β2 = self.betas
        state.m = β1 * state.m + (1 - β1) * g
        state.v = β2 * state.v + (1 - β2) * g**2
        m_hat = state.m / (1 - β1**state.t)  # they start at zero, and this corrects the bias
        v_hat = state.v / (1 - β2**state.t)
        return w - self.lr * m_hat / (np.sqrt(v_hat) + self.eps)

    def scales_in_version_1(self) -> list[float]:
        return [1 - β for β in self.betas]


class AdamW(Adam):
    """Loshchilov and Hutter (2019): the weights decay by themselves, and not through g."""

    decoupled_decay = True

    def __init__(self, *args: Any, weight_decay: float = 0.01, **options: Any) -> None:
        super().__init__(*args, weight_decay=weight_decay, **options)


class Adagrad(Optimizer):
    """Duchi, Hazan and Singer (2011): G sums g², so a seldom used weight keeps long steps."""

    state_names = ("G",)

    def __init__(
        self, parameters: Iterable[Any], lr: float = 0.01, eps: float = 1e-10, **decay: Any
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(eps=eps)
        self.eps = eps

    def update(self, w: Array, g: Array, state: State) -> Array:
        state.G = state.G + g**2
        return w - self.lr * g / (np.sqrt(state.G) + self.eps)


class Adadelta(Optimizer):
    """Zeiler (2012), algorithm 1: v estimates the mean of g², and u that of the squared steps."""

    state_names = ("v", "u")

    def __init__(
        self,
        parameters: Iterable[Any],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        **decay: Any,
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(below=1, rho=rho)
        check_range(eps=eps)
        self.rho, self.eps = rho, eps

    def update(self, w: Array, g: Array, state: State) -> Array:
        ρ = self.rho
        state.v = ρ * state.v + (1 - ρ) * g**2
        delta = g * np.sqrt(state.u + self.eps) / np.sqrt(state.v + self.eps)
        state.u = ρ * state.u + (1 - ρ) * delta**2
        return w - self.lr * delta
