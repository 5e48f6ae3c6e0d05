"""What must hold for every model, checked on each family and its main variants."""

import functools

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.models import MODELS, NeuralModel
from lm.text import BOUNDARY, Text

SMALL = {"dim": 6, "hidden": 7}
ZOO = {
    "ngram": {},
    "loglinear": {"features": "previous,earlier,bag,suffixes,shape", "lr": 1.0},
    "loglinear cached": {"features": "ngrams,skipgrams", "order": 4, "cache": 5, "lr": 1.0},
    "logbilinear": {"dim": 6, "order": 3, "tie": False},
    "logbilinear tied": {"dim": 6, "order": 3, "tie": True},
    "feedforward": SMALL | {"order": 2, "tie": False},
    "feedforward deep": {"dim": 6, "hidden": (8, 7), "activation": ("maxout", "prelu")},
    "bengio": SMALL | {"order": 3},
    "bengio tied": SMALL | {"order": 3, "tie": True, "bias": False},
    "cnn": {"dim": 6, "hidden": 6, "width": (2, 3), "span": 3},
    "cnn max": SMALL | {"pool": "max", "layers": 1, "span": 2, "activation": "tanh"},
    "cnn mean": SMALL | {"pool": "mean", "layers": 1, "span": 2, "bare": True, "activation": "elu"},
    "rnn": SMALL | {"layers": 2, "tie": False},
    "gru": {"dim": 6, "hidden": (7, 6), "locked_dropout": True},
    "lstm": SMALL | {"layers": 2, "tie": True, "init_scale": 1.0},
    "birnn": SMALL | {"layers": 1, "span": 1},
    "birnn deep": SMALL | {"layers": 2, "span": 2, "cell": "lstm", "tie": False},
    "transformer": {"dim": 8, "hidden": 7, "heads": 2, "span": 3},
    "transformer learned": {"dim": 8, "hidden": 7, "span": 5, "layers": 1}
    | {"positions": "learned", "activation": "gelu", "attention_bias": True},
}
PATTERNS = ["a b c d", "b c", "d a b c d a b c d a b c d", "c"]
TEST = ["a", "b d", "c a a b d c b c a d d a", "d c z a"]


@functools.cache
def trained(variant, unit):
    name, options = variant.split()[0], ZOO[variant]
    if name != "ngram":
        options = {"steps": 100, "lr": 0.04} | options
    if "dim" in options:
        options |= {"dropout": 0.02}  # it must be off again whenever the model scores
    return lm.train(name, PATTERNS * 20, unit=unit, **options)


@pytest.fixture(params=[(v, unit) for v in ZOO for unit in ("line", "stream")], ids="-".join)
def model(request):
    return trained(*request.param)


def encoded(model, lines=TEST):
    return Text.from_string(lines, model.vocabulary, model.unit)


def distributions(model, ids):
    """The log-probabilities (len(ids), V), one token at a time."""
    if not model.causal:
        return np.array([model.fill(ids, t) for t in range(len(ids))])
    state, rows = model.start(), []
    for previous in [BOUNDARY, *ids[:-1]]:
        log_probs, state = model.advance(state, np.array([previous]))
        rows.append(log_probs[0])
    return np.array(rows)


def test_every_family_is_here():
    assert {variant.split()[0] for variant in ZOO} == set(MODELS)


def test_sums_to_one_and_scores_alike_in_a_batch_and_token_by_token(model):
    text = encoded(model)
    each = distributions(model, text.ids)
    np.testing.assert_allclose(np.exp(each).sum(axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(model.log_probs(text), each[range(len(text)), text.ids], atol=1e-4)


def test_no_prediction_sees_its_target_or_the_future(model):
    """Whichever word is put at t, it is scored from the same distribution."""
    ids = encoded(model).ids
    original = model.log_probs(Text(ids, model.unit))
    each = distributions(model, ids)
    for t in np.flatnonzero(ids != BOUNDARY)[::3]:
        for word in range(1, len(model.vocabulary)):
            changed = ids.copy()
            changed[t] = word
            scores = model.log_probs(Text(changed, model.unit))
            assert scores[t] == pytest.approx(each[t, word], abs=1e-4)
            if model.causal:
                np.testing.assert_allclose(scores[:t], original[:t], atol=1e-5)


def test_rows_of_a_beam_do_not_affect_each_other(model):
    if not model.causal:
        pytest.skip("a cloze model doesn't read token by token")
    ids = np.array([[2, 3, 0, 4, 5, 2, 3], [3, 3, 2, 0, 2, 4, 0], [5, 4, 3, 2, 5, 4, 3]])
    alone = np.array([distributions(model, np.append(row, 0))[1:] for row in ids])
    _, state = model.advance(model.start(), np.array([BOUNDARY]))
    state, order = model.select(state, np.zeros(3, int)), np.arange(3)
    for t in range(ids.shape[1]):
        log_probs, state = model.advance(state, ids[order, t])
        np.testing.assert_allclose(log_probs, alone[order, t], atol=1e-4)
        state, order = model.select(state, np.array([2, 0, 1])), order[[2, 0, 1]]


def test_gradients_match_finite_differences(model):
    if not isinstance(model, NeuralModel):
        pytest.skip("a counted model has no gradients")
    model = type(model).from_file(model.to_file()).astype(np.float64)
    text, rng, h = encoded(model), np.random.default_rng(0), 1e-6
    loss = model.loss(text)
    assert loss.item() == pytest.approx(-model.log_probs(text).mean())
    loss.backward()
    for name, parameter in model.named_parameters():
        start, direction = parameter.numpy(), rng.standard_normal(parameter.shape)
        losses = []
        with mg.no_grad():
            for step in (h, -h, 0):
                parameter[...] = start + step * direction
                losses.append(model.loss(text).item())
        slope = (parameter.grad.numpy() * direction).sum()
        assert slope == pytest.approx((losses[0] - losses[1]) / (2 * h), rel=1e-4, abs=1e-8), name


def test_learns(model):
    text = encoded(model, PATTERNS)
    frequencies = np.bincount(text.ids)[text.ids] / len(text)
    assert model.evaluate(text).loss < 0.75 * -np.log(frequencies).mean()


def test_scores_the_same_after_saving_and_loading(model, tmp_path):
    loaded = lm.load(model.save(tmp_path / "model.safetensors"))
    assert (type(loaded), loaded.options) == (type(model), model.options)
    np.testing.assert_array_equal(loaded.log_probs(encoded(model)), model.log_probs(encoded(model)))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_independent_tokens_cannot_be_predicted(name, unit):
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(list("abcd"), rng.integers(10, 30))) for _ in range(130)]
    options = ZOO[name] if name == "ngram" else {"steps": 40, "lr": 0.04} | ZOO[name]
    model = lm.train(name, lines[:100], unit=unit, **options)
    assert np.exp(model.evaluate(lines[100:]).loss) > 3.9
