"""What can be measured about one wrong gradient. The causes and clues are drawn from it.

The true Jacobian comes a column at a time, from finite differences. The claimed one comes a row at
a time, from the backward pass with a one-hot upstream gradient. Large ones are sampled.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from minigrad.check.estimates import Line, Verdict
from minigrad.check.problem import Problem, signed

MOST, FEWEST = 500, 8  # columns and rows to measure


class Evidence:
    """The claimed gradient of input i, and its true derivatives at some `places` (flat indices)."""

    def __init__(self, problem: Problem, i: int, worst: int, rng: Any, most: int = MOST) -> None:
        self.problem, self.i, self.rng = problem, i, rng
        self.name, self.x, self.u = problem.names[i], problem.arrays[i], problem.upstream(rng)
        self.gradients = problem.gradients(self.u)
        self.gradient = self.gradients[i]
        self.others = [k for k, x in enumerate(problem.arrays) if k != i and x.size]
        self.tolerance, self.step = max(1e-5, 1e4 * problem.epsilon), problem.epsilon ** (1 / 3)
        work = len(self.u) + sum(x.size for x in problem.arrays)
        self.budget = int(np.clip(2_000_000 // work, FEWEST, most))

        columns = {}
        for place in self._sample(worst):
            line = Line(problem, i, place)
            verdict, estimate = line.judge(float(self.u @ line.central()), self.u)
            if verdict in (Verdict.RIGHT, Verdict.NEAR_KINK):
                columns[place] = line.central(estimate.step)
        self.places = np.array(list(columns), int)
        self.jacobian = np.reshape(list(columns.values()), (len(columns), len(self.u))).T
        self.true = self.u @ self.jacobian  # (outputs,) @ (outputs, places)
        self.noise = self.tolerance**1.6 * abs(self.jacobian).max(initial=0)  # a smaller entry is 0
        self.jacobian[abs(self.jacobian) < self.noise] = 0

    def _sample(self, worst: int) -> np.ndarray:
        """The elements around the worst, some others, and some whose gradient is not zero."""
        size = self.x.size
        around = np.arange(self.budget) + np.clip(worst - self.budget // 2, 0, size - self.budget)
        pools = np.arange(size), np.flatnonzero(self.gradient.ravel()[:size])
        others = [self.rng.permutation(pool)[:FEWEST] for pool in pools]
        return np.unique(np.concatenate([around[around >= 0], *others]))

    def agree(self, a: Any, b: Any) -> np.ndarray:
        noise = self.tolerance**1.4 * np.abs(b).max(initial=0)
        return np.isclose(a, b, rtol=self.tolerance, atol=noise)

    def same(self, a: Any, b: Any) -> bool:
        """Whether they agree everywhere, and not just by being zero."""
        return bool(np.any(b) and self.agree(a, b).all())

    def rounded(self, number: float) -> float:
        """To the digits that can be trusted."""
        return float(f"{number:.{7 if self.tolerance < 1e-4 else 4}g}")

    # The gradient

    @cached_property
    def claimed(self) -> np.ndarray:
        return self.gradient.ravel()[self.places]

    @cached_property
    def wrong(self) -> np.ndarray:
        return ~self.agree(self.claimed, self.true)

    def is_true(self, gradient: Any) -> bool:
        """Whether this is the true gradient. NaN stands for an element that isn't known."""
        if not isinstance(gradient, np.ndarray) or gradient.shape != self.x.shape:
            return False
        values = gradient.ravel()[self.places]
        known = ~np.isnan(values)
        if not known.all():  # any shift fits a gradient that is the same all along an axis
            changed = self.wrong[known & (self.true != 0)]
            if known.mean() <= 1 / 3 or 2 * changed.sum() <= len(changed):
                return False
        return self.same(values[known], self.true[known])

    def claim(self, u: np.ndarray, changes: dict[int, np.ndarray] | None = None) -> Any:
        """What the backward pass gives for this upstream gradient, with some inputs changed."""
        return self.moved(changes).gradients(u)[self.i]

    def moved(self, changes: dict[int, np.ndarray] | None) -> Problem:
        arrays = [(changes or {}).get(k, x) for k, x in enumerate(self.problem.arrays)]
        return replace(self.problem, arrays=arrays) if changes else self.problem

    def error_with(self, changes: dict[int, np.ndarray]) -> float:
        """The relative error of the wrong elements, along one direction, if some inputs change."""
        problem, places = self.moved(changes), self.places[self.wrong]
        v = signed(np.random.default_rng(0), len(places))
        true = self.u @ Line(problem, self.i, places, v).central(self.step)
        claimed = problem.gradients(self.u)[self.i].ravel()[places] @ v
        return abs(claimed / true - 1) if true else np.nan

    def is_right_with(self, changes: dict[int, np.ndarray]) -> bool:
        """Whether the wrong elements come right, and not just as zeros, if some inputs change."""
        return (
            self.error_with(changes) < self.tolerance and self.error_with({}) > 30 * self.tolerance
        )

    def along(self, k: int, piece: Any, v: np.ndarray) -> np.ndarray:
        """The derivative of each output as a piece of input k moves in the direction v."""
        x = self.problem.arrays[k]
        places = np.arange(x.size).reshape(x.shape)[piece].ravel()
        return Line(self.problem, k, places, v.ravel()).central(self.step)

    def share_of(self, k: int, piece: Any = ...) -> float:
        """Σ a ∂L/∂a over a piece a of input k: how fast L = u · f grows as a is scaled up."""
        return float(self.u @ self.along(k, piece, self.problem.arrays[k][piece]))

    def is_right_for(self, k: int) -> bool:
        """Whether the gradient of another input is right, along one direction."""
        v = signed(self.rng, self.problem.arrays[k].size)
        fits = getattr(self.gradients[k], "shape", None) == self.problem.arrays[k].shape
        return fits and self.same(self.gradients[k].ravel() @ v, self.u @ self.along(k, ..., v))

    # The Jacobian

    @cached_property
    def output_shape(self) -> tuple[int, ...]:
        outputs = self.problem.outputs
        return outputs[0].shape if len(outputs) == 1 and outputs[0].ndim else self.u.shape

    @cached_property
    def terms_per_output(self) -> np.ndarray:
        return (self.jacobian != 0).sum(axis=1)

    @cached_property
    def is_broadcast(self) -> bool:
        """Whether each element goes into just the outputs that broadcasting would take it to."""
        for added in range(len(self.output_shape)):  # a bias may get new axes, as in b[:, None]
            with suppress(ValueError):
                places = np.arange(self.x.size).reshape(self.x.shape + (1,) * added)
                sources = np.broadcast_to(places, self.output_shape).reshape(-1, 1)
                if not self.jacobian[sources != self.places].any():
                    return True
        return False

    @cached_property
    def rows(self) -> np.ndarray:
        """The outputs whose rows are measured: first those that depend on the places."""
        order = self.rng.permutation(np.flatnonzero(self.problem.finite))
        order = order[np.argsort(~self.jacobian[order].any(axis=1), kind="stable")]
        return np.sort(order[: self.budget])

    @cached_property
    def _claimed_in_full(self) -> np.ndarray:
        one_hots = (np.eye(1, len(self.u), row)[0] for row in self.rows)
        rows = np.array([self.claim(u).ravel() for u in one_hots])
        return np.where(abs(rows) < self.noise, 0, rows)

    @cached_property
    def claimed_rows(self) -> np.ndarray:
        return self._claimed_in_full[:, self.places]

    @cached_property
    def true_rows(self) -> np.ndarray:
        return self.jacobian[self.rows]

    @cached_property
    def wrong_entries(self) -> np.ndarray:
        return ~self.agree(self.claimed_rows, self.true_rows)

    @cached_property
    def is_linear(self) -> bool:
        """Whether the claimed gradient is the upstream times a matrix, as any true one is."""
        u = np.zeros_like(self.u)
        u[self.rows] = self.u[self.rows]
        found = self.claim(u).ravel()[self.places]
        return bool(self.agree(u[self.rows] @ self.claimed_rows, found).all())

    @property
    def has_pattern(self) -> bool:
        """Whether there is a claimed Jacobian, and the rows that were measured show the error."""
        return self.is_linear and bool(self.wrong_entries.any())

    @cached_property
    def lags(self) -> list[np.ndarray]:
        """For each axis, how far each entry's output lies beyond its element of the input."""
        outputs = np.unravel_index(self.rows, self.output_shape)
        inputs = np.unravel_index(self.places, self.x.shape)
        return [out[:, None] - at for out, at in zip(outputs, inputs, strict=False)]

    @cached_property
    def whole_rows(self) -> np.ndarray:
        """Which rows, true and claimed, are zero beyond the places that were measured."""
        rest = np.setdiff1d(np.arange(self.x.size), self.places)
        beyond = Line(self.problem, self.i, rest, signed(self.rng, len(rest))).central()
        return (beyond[self.rows] == 0) & ~self._claimed_in_full[:, rest].any(axis=1)
