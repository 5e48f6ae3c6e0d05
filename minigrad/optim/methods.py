"""The update rules. w is a parameter and g its gradient; a constant that is None is left out."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from minigrad.backend import Array
from minigrad.core.tensors import Tensor
from minigrad.optim.optimizer import Optimizer, check_range


def _gradient(w: Array, g: Array, scale: Any, decay: Any) -> Array:
    """The gradient once clipped, plus that of the penalty decay * w² / 2."""
    g = g if scale is None else g * scale
    return g if decay is None else g + decay * w


class SGD(Optimizer):
    """v ← momentum v + g;  w ← w - lr v"""

    def __init__(
        self, parameters: Iterable[Tensor], lr: float = 1e-3, momentum: float = 0.0, **decay: Any
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(momentum=momentum)
        self.momentum = momentum
        self.state_names = ("velocity",) if momentum else ()

    def constants(self, t: int, decay: float) -> tuple[Any, ...]:
        return decay or None, self.lr, self.momentum

    @staticmethod
    def update(w: Array, g: Array, *rest: Any) -> None:
        *state, scale, decay, lr, momentum = rest
        g = _gradient(w, g, scale, decay)
        for v in state:  # there is none without momentum
            v *= momentum
            v += g
            g = v
        w -= lr * g


class Adam(Optimizer):
    """m ← β₁ m + (1 - β₁) g;  v ← β₂ v + (1 - β₂) g²;  w ← w - lr m̂ / (√v̂ + eps)

    m̂ = m / (1 - β₁ᵗ) and v̂ = v / (1 - β₂ᵗ) make up for starting at zero. We store m and v without
    their factors (1 - β), and fold those into the rate and eps: two passes fewer over the weights.
    """

    state_names = ("m", "v")
    decoupled = False

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        **decay: Any,
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(below=1, beta1=betas[0], beta2=betas[1])
        check_range(eps=eps)
        self.betas, self.eps = betas, eps

    def constants(self, t: int, decay: float) -> tuple[Any, ...]:
        β1, β2 = self.betas
        m_hat, root_v_hat = (1 - β1) / (1 - β1**t), ((1 - β2) / (1 - β2**t)) ** 0.5
        penalty = decay if decay and not self.decoupled else None
        shrink = 1 - self.lr * decay if decay and self.decoupled else None
        return penalty, shrink, β1, β2, self.lr * m_hat / root_v_hat, self.eps / root_v_hat

    @staticmethod
    def update(w: Array, g: Array, m: Array, v: Array, *constants: Any) -> None:
        scale, penalty, shrink, β1, β2, rate, eps = constants
        g = _gradient(w, g, scale, penalty)
        m *= β1
        m += g
        step = g * g
        v *= β2
        v += step
        np.sqrt(v, step)
        step += eps
        np.divide(m, step, step)
        step *= rate
        if shrink is not None:
            w *= shrink
        w -= step


class AdamW(Adam):
    """Adam, with weight decay applied to the weights themselves: w ← (1 - lr decay) w first."""

    decoupled = True

    def __init__(self, *args: Any, weight_decay: float = 0.01, **options: Any) -> None:
        super().__init__(*args, weight_decay=weight_decay, **options)


class Adadelta(Optimizer):
    """v ← ρ v + (1 - ρ) g²;  Δ = g √(u + eps) / √(v + eps);  u ← ρ u + (1 - ρ) Δ²;  w ← w - lr Δ"""

    state_names = ("v", "u")

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        **decay: Any,
    ) -> None:
        super().__init__(parameters, lr, **decay)
        check_range(below=1, rho=rho)
        check_range(eps=eps)
        self.rho, self.eps = rho, eps

    def constants(self, t: int, decay: float) -> tuple[Any, ...]:
        return decay or None, self.lr, self.rho, 1 - self.rho, self.eps

    @staticmethod
    def update(w: Array, g: Array, v: Array, u: Array, *constants: Any) -> None:
        scale, decay, lr, kept, renewed, eps = constants
        g = _gradient(w, g, scale, decay)
        v *= kept
        v += renewed * g * g
        delta = g * np.sqrt((u + eps) / (v + eps))
        u *= kept
        u += renewed * delta * delta
        w -= lr * delta
