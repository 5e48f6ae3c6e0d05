"""Drawings know an op only by what it declares, so a user's op is drawn as well as ours."""

import ast
from pathlib import Path

import numpy as np
import pytest

import minigrad as mg
from minigrad.core.tensors import OPS


@pytest.mark.parametrize(
    "path", sorted(Path(mg.__file__).parent.glob("viz/*.py")), ids=lambda p: p.name
)
def test_no_op_is_named_in_viz(path):
    source = path.read_text(encoding="utf-8")
    lines = source.splitlines()
    named = [
        lines[each.lineno - 1].strip()
        for each in ast.walk(ast.parse(source))
        if isinstance(each, ast.Constant) and each.value in OPS
    ]
    # "mean" is a value of a loss's `reduction` too.
    assert [line for line in named if '"reduction") == "mean"' not in line] == []


def doubling(**traits):
    @mg.Traits(**traits)
    @mg.fused
    def double(x):
        return 2 * x

    return double


def test_a_title_replaces_the_name_and_plumbing_is_left_out():
    x = mg.ones(2, requires_grad=True)
    titled = mg.draw(doubling(title="twice")(x).sum()).source
    assert "twice" in titled and "double" not in titled
    hidden = doubling(plumbing=True)(x).sum()
    assert "double" not in mg.draw(hidden).source
    assert "double" in mg.draw(hidden, plumbing=True).source


@pytest.mark.parametrize(("stepwise", "count"), [([], 1), (["x"], 3)])
def test_a_stepwise_op_stands_in_each_column(stepwise, count):
    h, _ = mg.nn.GRU(2, 2)(mg.randn(1, 3, 2))
    assert mg.draw(doubling(stepwise=stepwise)(h).sum()).source.count("double") == count


def test_an_op_that_selects_is_named_for_its_untaken_branch():
    @mg.Traits(selects=True)
    @mg.fused
    def keep(x, kept):
        return mg.where(kept, x, 0)

    x = mg.tensor([0.0, 1.0], requires_grad=True)
    with mg.detect_anomaly(), pytest.raises(mg.AnomalyError, match="untaken branch of the keep"):
        keep(mg.sqrt(x), np.array([False, True])).sum().backward()


def test_mistaken_traits_are_refused():
    with pytest.raises(ValueError, match="no argument 'z'"):
        doubling(stepwise=["z"])
    with pytest.raises(TypeError, match="goes above"):
        mg.Traits(title="f")(lambda x: x)
