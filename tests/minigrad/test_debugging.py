"""`detect_anomaly` and `profile`."""

import inspect
import json

import numpy as np
import pytest

import minigrad as mg


def here(offset=0):
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno + offset}"


def test_the_first_op_to_make_a_nan_is_named_with_its_line():
    x = mg.tensor([1.0, -1.0], requires_grad=True)
    with pytest.raises(mg.AnomalyError, match=r"nan at \[1\]") as caught, mg.detect_anomaly():
        mg.tanh(mg.log(x * 2)).sum()
    assert (caught.value.op, caught.value.phase, caught.value.line) == ("log", "forward", here(-1))
    assert "mg.tanh(mg.log(x * 2))" in str(caught.value)


def test_a_backward_anomaly_names_the_line_of_the_forward_call():
    x = mg.tensor([0.0, 1.0], requires_grad=True)
    with pytest.raises(mg.AnomalyError, match="gradient for x holds inf") as caught:  # noqa: SIM117
        with mg.detect_anomaly():
            y, line = mg.sqrt(x * 2), here()
            y.sum().backward()
    assert (caught.value.op, caught.value.phase, caught.value.line) == ("sqrt", "backward", line)


@pytest.mark.parametrize(("value", "phase"), [(-4.0, "forward"), (0.0, "backward")])
def test_the_untaken_branch_of_where_is_named_with_the_remedy(value, phase):
    x = mg.tensor([value, 9.0], requires_grad=True)
    with pytest.raises(mg.AnomalyError, match="untaken branch") as caught, mg.detect_anomaly():
        mg.where(x > 0, mg.sqrt(x), 0).sum().backward()
    assert (caught.value.op, caught.value.phase) == ("sqrt", phase)
    assert "where(x > 0, sqrt(where(x > 0, x, 1)), 0)" in str(caught.value)
    with mg.detect_anomaly():
        mg.where(x > 0, mg.sqrt(mg.where(x > 0, x, 1)), 0).sum().backward()
    assert x.grad.tolist() == pytest.approx([0, 1 / 6])


def test_overflow_is_caught_without_a_graph_and_inside_a_module():
    layer = mg.nn.Linear(2, 2)
    with mg.no_grad():
        layer.W[...] = 1e30
        with pytest.raises(mg.AnomalyError, match="inf") as caught, mg.detect_anomaly():
            layer(mg.ones(1, 2) * 1e30)
    assert (caught.value.op, caught.value.line) == ("affine", here(-1))


def test_a_nan_in_the_data_is_said_to_be_there_already():
    with pytest.raises(mg.AnomalyError, match="held a NaN already"), mg.detect_anomaly():
        mg.tanh(mg.tensor([np.nan]))


def test_masks_of_minus_infinity_are_no_anomaly():
    x = mg.randn(1, 3, 2, requires_grad=True)
    with mg.detect_anomaly(), mg.unfused():
        weights = mg.softmax(mg.where(np.array([True, False]), x, -np.inf))
        (mg.max_pool1d(x, 2, 1, "causal") * weights)[0, [0, 0]].sum().backward()
    assert np.isfinite(x.grad.numpy()).all()


def test_nothing_is_watched_after_the_block():
    with pytest.raises(mg.AnomalyError), mg.detect_anomaly():
        mg.tensor([1.0]) / 0
    assert np.isnan((mg.tensor([np.nan]) + 1).item())


def test_a_profile_counts_calls_and_new_memory_in_both_passes():
    x, W = mg.randn(10, 20), mg.randn(20, 30, requires_grad=True)
    with mg.profile() as profile:
        for _ in range(3):
            mg.tanh(x @ W).reshape(-1)[::2].sum().backward()
    mg.tanh(x)
    assert (profile.forward["tanh"].calls, profile.backward["tanh"].calls) == (3, 3)
    assert profile.forward["matmul"].bytes == 3 * 10 * 30 * 4
    assert profile.backward["matmul"].bytes == 3 * 20 * 30 * 4  # x needs no gradient
    assert profile.forward["reshape"].bytes == profile.backward["sum"].bytes == 0  # views
    costs = [*profile.forward.values(), *profile.backward.values()]
    assert 0 < sum(cost.seconds for cost in costs) <= profile.seconds
    assert all(name in str(profile) and name in profile._repr_html_() for name in profile.forward)
    assert json.loads(json.dumps(profile.to_dict()))["backward"]["sum"]["calls"] == 3
