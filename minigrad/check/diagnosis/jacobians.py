"""Hypotheses about patterns in the claimed Jacobian, beside the true one.

Row r of a Jacobian says where the gradient of output r is sent.
"""

from collections.abc import Iterator

import numpy as np

from minigrad.check.diagnosis.evidence import Evidence


def direct_path(e: Evidence) -> Iterator[str]:
    """Only the diagonal is wrong."""
    if e.has_pattern and e.output_shape == e.x.shape:
        crossing = e.rows[:, None] != e.places
        if e.true_rows[crossing].any() and not e.wrong_entries[crossing].any():
            yield (
                "only each element's term from its own output is wrong, as when the direct path (a "
                "residual connection, or a GRU's old state) is missing or wrong"
            )


def coupling(e: Evidence) -> Iterator[str]:
    """Softmax and the norms tie elements together through sums along one axis."""
    if not e.has_pattern or e.output_shape != e.x.shape:
        return
    apart = [lag != 0 for lag in e.lags]  # for each axis, the entries that reach across it
    true, claimed = (
        {axis for axis, across in enumerate(apart) if jacobian[across].any()}
        for jacobian in (e.true_rows, e.claimed_rows)
    )
    if true and not claimed and e.claimed_rows.any():
        yield "the cross terms are missing: each element gets only its own output's gradient"
    elif true and claimed - true:
        yield (
            f"it mixes elements along axis {min(claimed - true)} that the forward pass keeps "
            "apart, as when a sum is over the wrong axis or lacks keepdims"
        )
    elif len(true) == 1 and e.whole_rows.all():
        # Within one group, a term such as p Σ g has a Jacobian of rank 1.
        (axis,), row = true, e.wrong_entries.any(axis=1).argmax()
        group = ~np.any([across for a, across in enumerate(apart) if a != axis], axis=0)
        group = np.broadcast_to(group, e.true_rows.shape)
        error = (e.claimed_rows - e.true_rows)[np.ix_(group[:, group[row].argmax()], group[row])]
        sizes = np.linalg.svd(error, compute_uv=False)
        if len(sizes) > 2 and error.all() and sizes[1] < e.tolerance * sizes[0]:
            yield (
                f"the error is one term that sums the upstream gradient along axis {axis}, as when "
                "the path through a mean, a variance or a denominator is missing or wrong"
            )


def routing(e: Evidence) -> Iterator[str]:
    """Each output's gradient is sent to the wrong elements, or with the wrong weight."""
    if not e.has_pattern or not e.true_rows[e.whole_rows].any():
        return
    true, claimed = e.true_rows[e.whole_rows], e.claimed_rows[e.whole_rows]
    counts = (true != 0).sum(axis=1)
    selects = counts.max() == 1 and e.same(true.sum(axis=1), 1) and len(e.u) < e.x.size
    if selects and ((claimed != 0).sum(axis=1) > 1).all():
        yield (
            "each output copies one element, but its gradient goes to several, as when max "
            "pooling sends it to every position"
        )
    a, b = (rows[counts == counts.max()] for rows in (claimed, true))  # padding cuts others short
    if not e.same(a, b) and e.same(np.sort(a), np.sort(b)):
        guess = "a kernel is flipped, or gates are out of order"
        guess = "max pooling picks the wrong one" if selects else guess
        yield f"each output's gradient goes to the wrong positions, as when {guess}"
    if e.same(claimed, true) or not (selects or counts.max() > 1):
        return
    if e.same(claimed, true != 0) and e.same(true.sum(axis=1), 1):
        yield "an average is not divided by its number of terms"
    factors = (claimed * true).sum(axis=1) / np.where(counts, (true * true).sum(axis=1), np.inf)
    if len(true) > 1 and factors[counts > 0].all() and e.same(claimed, factors[:, None] * true):
        yield (
            "each output's gradient is off by a factor of its own, as when an elementwise factor, "
            "such as an activation's derivative, is wrong or missing"
        )


def masking(e: Evidence) -> Iterator[str]:
    """The two differ only where one of them is zero."""
    if e.has_pattern:
        true, claimed, wrong = e.true_rows, e.claimed_rows, e.wrong_entries
        if not true[wrong].any():
            yield "some gradient flows where the derivative is zero, as when a mask is left out"
        elif not claimed[wrong].any():
            yield "some terms are missing and the rest are right, as when a loop or mask skips them"
        elif (true * claimed == 0).all() and (true + claimed).any(axis=0).all():
            yield "gradient flows just where the derivative is zero, as when a mask is inverted"
