"""The causes and clues that a report gives for students' mistakes."""

import numpy as np
import pytest

import minigrad as mg
from benchmarks.mistakes.__main__ import Mistake, check

RNG = np.random.default_rng(0)
ADD_AT = "np.add.at(dC, contexts, de)"


def report_of(*args, **options):
    return mg.check_backward(*args, raise_on_failure=False, **options)


@pytest.mark.parametrize(
    ("layer", "right", "wrong", "said"),
    [
        ("conv1d", "t], w)", "t], w[::-1])", "uses w flipped along axis 0"),
        (
            "conv1d",
            "K] += np",
            "K] = np",
            "last position along the output's axis 1, as when a loop",
        ),
        ("conv1d", "dout.shape[1])", "dout.shape[1] - 1)", "terms from output[:, 4] are wrong"),
        ("conv2d", "dout.sum(axis=(0, 2, 3))", "dout[0, :, 4, 4]", "broadcast is not summed"),
        ("conv2d", "1:-1, 1:-1]", ":-2, :-2]", "shifted by 1 along axes 2 and 3"),
        ("conv2d", "dpadded[:, :, 1:-1, 1:-1]", "dpadded", "padding is not cut off"),
        ("max_pool", "mask * dout", "dout", "max pooling sends it to every position"),
        ("max_pool", "window.max()", "window.min()", "max pooling picks the wrong one"),
        ("avg_pool", " / size", "", "1/N were missing (N = 3)"),
        ("masked_mean", " / mask.sum(axis=1, keepdims=True)", "", "average is not divided"),
        ("masked_mean", "mask[:, :, None]", "np.ones_like(x)", "mask is left out"),
        ("dropout", "* mask", "* ~mask", "mask is inverted"),
        ("bengio", ADD_AT, "dC[contexts] += de", "grad[ids] += overwrites repeated indices"),
        ("bengio", " * (1 - h**2)", "", "nearly right for small inputs"),
        ("embedding", "ids, dout)", "ids[0], dout[0])", "or stops early"),
        ("rnn", "dWx += x", "dWx = x", "only the path through x[:, 0] is there"),
        ("rnn", "db += da", "db = da", "loop over time has = for +="),
        ("rnn", "(dh[:, t] + dnext)", "dh[:, t]", "right within each time step (axis 1)"),
        ("residual", "da @ W.T", "da @ W", "symmetric W, as if that were used transposed"),
        ("gru_step", " + dz @ Uz.T", "", "the path through Uz is missing"),
        ("gru_step", " + dr @ Ur.T", " - dr @ Ur.T", "the path through Ur has the wrong sign"),
        ("gru_step", "dout * (1 - z) + ", "", "a GRU's old state"),
        ("gru_step", "Un.T * r\n", "Un.T\n", "right when Un is zero"),
        ("gru", "z + from_h", "z + from_h * np.repeat([1, 0, 1], 3)", "U[:, 3:6] is missing"),
        ("lstm_step", "dc * prev_c * f", "dc * c * f", "only b[3:6] is wrong"),
        ("lstm_step", "dnext_c + dnext_h", "dnext_h", "terms from outputs[1] are wrong"),
        ("lstm_step", "dprev_h, dprev_c, x", "dprev_c, dprev_h, x", "out of order"),
        ("dense_tanh", "dout * (1 - y**2)", "dout", "derivative of the final tanh is missing"),
        ("dense_tanh", "1 - y**2", "1 - np.tanh(y) ** 2", "taken at its output"),
        ("dense_tanh", "1 - y**2", "1 - y", "off by a factor of its own"),
        ("mlp", "dh * (a > 0)", "dh", "right when all the inputs are positive"),
        ("mlp", "(a > 0)", "(dh > 0)", "not linear in the upstream gradient"),
        ("leaky_relu", "0.1 * dout", "-0.1 * dout", "wrong, it is off by a factor of -1"),
        ("leaky_relu", "0.1 * dout", "0.1", "just where x is negative"),
        ("affine", "dout.sum(axis=0)", "dout.sum(axis=1)", "summed over the wrong axis"),
        ("softmax", "axis=1", "axis=0", "mixes elements along axis 0"),
        ("batchnorm", " - through_var", "", "sums the upstream gradient along axis 0"),
        ("batchnorm", " - through_mean - through_var", "", "cross terms are missing"),
        ("upsample", ".reshape(len(x), -1, 2).sum(2)", "[:, ::2]", "or a sum is left out"),
        ("char_rnn", "dWhy += np", "dWhy = np", "it has rank 1"),
        ("char_rnn", "t]] += draw", "t]] = draw", "indices that an array of ids repeats"),
        ("lstm", "o * (1 - o)", "o", "first step along axis 0, only b[6:9] is wrong"),
        ("softmax_loss", " + 2 * reg * W", "", "a term 0.2 * W is missing"),
    ],
)
def test_what_the_report_says(layer, right, wrong, said):
    assert said in str(check(layer, Mistake(layer, right, wrong, "", "").functions()))


def smooth(x, kernel, mode="constant"):
    return np.correlate(np.pad(x, 1, mode), kernel)


def test_a_flipped_kernel_that_is_no_argument():
    kernel = np.array([0.2, 0.5, 0.9])
    report = report_of(lambda x: smooth(x, kernel), lambda g, x: smooth(g, kernel), RNG.random(8))
    assert "a transpose is missing" in report.cause
    pair = lambda x: np.correlate(x, kernel), lambda g, x: np.convolve(g, kernel[::-1])
    assert "a kernel is flipped" in report_of(*pair, RNG.random(8)).cause


def test_an_error_at_the_border():
    pair = lambda x: smooth(x, [1, 2, 3], "edge"), lambda g, x: smooth(g, [3, 2, 1])
    assert "only the border of x is wrong, along axis 0" in report_of(*pair, RNG.random(8)).clues


def test_a_large_input_is_sampled_and_the_clues_say_so():
    def backward(grad, x):
        dx = grad[..., None] * (x == x.max(axis=-1, keepdims=True))
        dx[:, 1:] = grad[:, 1:, None]
        return dx

    x = RNG.normal(size=(60, 5, 4))
    report = report_of(lambda x: x.max(axis=-1), backward, x)
    assert "elements measured, only x[:, 1:5] is wrong" in report.clues[0]
    everywhere = report_of(lambda x: x.max(axis=-1), lambda g, x: g[..., None] + 0 * x, x)
    assert "every position" in everywhere.cause


def test_an_op_inside_a_model_gets_the_same_diagnosis():
    pool = mg.op(lambda x: x.max(axis=1))
    pool.backward(lambda grad, out, x: grad[:, None] + 0 * x)
    report = mg.gradcheck(lambda x: mg.tanh(pool(x)), mg.randn(3, 4), raise_on_failure=False)
    assert "every position" in report.cause


def test_random_wrong_jacobians_get_no_cause():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        shape = tuple(rng.integers(2, 5, rng.integers(1, 3)))
        A, B = rng.normal(size=(2, np.prod(shape), np.prod(shape)))
        report = report_of(
            lambda x, A=A: np.tanh(x.ravel() @ A).reshape(x.shape),
            lambda g, x, B=B: (B @ g.ravel()).reshape(x.shape),
            rng.normal(size=shape) / 3,
        )
        assert not report and report.cause is None
