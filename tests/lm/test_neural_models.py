"""Each family against its equation, and the cases that are particular to one."""

import tracemalloc

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.errors import UserError
from lm.models import MODELS, NeuralModel
from lm.models.base.layers import ACTIVATIONS
from lm.text import BOUNDARY, Text, Vocabulary
from lm.training import Batches

VOCABULARY = Vocabulary(["a", "b", "c", "d", "e"])
NEURAL = [name for name in MODELS if name != "ngram"]
RNG = np.random.default_rng(0)
IDS = RNG.integers(2, 7, 40).astype(np.int32)


def build(name, unit="stream", vocabulary=VOCABULARY, **options):
    """A float64 model in which no weight is zero."""
    family, rng = MODELS[name], np.random.default_rng(1)
    text = Text(np.append(IDS % len(vocabulary), np.int32(BOUNDARY)), unit)
    model = family.for_text(vocabulary, text, family.Options(**options)).astype(np.float64)
    model.load_state_dict({k: rng.normal(0, 0.5, s) for k, s in model.blocks().items()})
    return model


def small(name, unit, **options):
    sizes = {} if name == "loglinear" else {"dim": 4}
    sizes |= {"hidden": 5} if hasattr(MODELS[name].Options, "hidden") else {}
    return build(name, unit, **sizes | options)


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


@pytest.mark.parametrize(
    ("d", "H", "count"),
    [(30, 50, 4_165_550), (30, 100, 5_073_100), (60, 50, 7_413_050), (60, 100, 8_328_100)],
)
def test_bengios_parameter_counts(d, H, count):
    family = MODELS["bengio"]
    vocabulary = Vocabulary(map(str, range(17_998)))
    model = family(vocabulary, "line", family.Options(order=6, dim=d, hidden=H))
    assert model.parameter_count == model.size() == count


@pytest.mark.parametrize("name", NEURAL)
def test_the_size_is_known_before_building(name):
    model = MODELS[name](Vocabulary(map(str, range(100))))
    assert model.size() == model.parameter_count


@pytest.mark.parametrize("direct", [True, False])
def test_bengio_is_its_equation(direct):
    model = build("bengio", order=3, dim=2, hidden=3, direct=direct)
    p = model.state_dict()
    m = [p["M"][VOCABULARY.id_of(word)] for word in "ca"]
    T = p["T"].reshape(2, 2, 3)
    logits = p["b"] + np.tanh(p["u"] + m[0] @ T[0] + m[1] @ T[1]) @ p["W"]
    if direct:
        logits += m[0] @ p["A"][:2] + m[1] @ p["A"][2:]
    np.testing.assert_allclose(model.distribution("e c a"), softmax(logits))


def test_a_tied_logbilinear_model_scores_a_predicted_embedding():
    model = build("logbilinear", order=3, dim=2, tie=True)
    p = model.state_dict()
    predicted = p["M"][[BOUNDARY, 2]].ravel() @ p["A"]
    np.testing.assert_allclose(model.distribution("a"), softmax(p["b"] + p["M"] @ predicted))


@pytest.mark.parametrize("pool", ["max", "mean"])
@pytest.mark.parametrize("span", [3, 64])
def test_the_cnn_equals_convolving_and_pooling_each_prefix(pool, span):
    model = build("cnn", dim=2, hidden=4, width=3, activation="tanh", pool=pool, span=span)
    p = model.state_dict()
    scores = model.log_probs(Text(IDS, "stream"))
    for t in range(len(IDS)):
        X = np.vstack([np.zeros((2, 2)), p["M"][[BOUNDARY, *IDS[:t]]]])
        sums = [np.einsum("ji,jik->k", X[m : m + 3], p["layers.0.0.W"]) for m in range(t + 1)]
        z = getattr(np, pool)(np.tanh(p["layers.0.0.b"] + sums)[-span:], axis=0)
        assert np.exp(scores[t]) == pytest.approx(softmax(p["b"] + z @ p["W_o"])[IDS[t]])


def test_a_bare_cnn_has_no_output_layer_and_a_floor_on_its_perplexity():
    model = lm.train(
        "cnn", ["a b c"] * 50, pool="max", span=1, bare=True, activation="tanh", layers=1, lr=0.05
    )
    assert set(model.blocks()) == {"M", "layers.0.0.W", "layers.0.0.b"}
    assert model.evaluate(["a b c"]).perplexity == pytest.approx(1 + 4 / np.e**2, rel=0.02)


def test_the_rnn_is_its_equation():
    model = build("rnn", dim=2, hidden=3, bias=False)
    M, W, U, W_o = model.state_dict().values()
    h = np.zeros(3)
    for token in [BOUNDARY, 2, 4]:
        h = np.tanh(M[token] @ W + h @ U)
    np.testing.assert_allclose(model.distribution("a c"), softmax(h @ W_o))


def test_the_worked_step_of_a_gru():
    model = build("gru", dim=2, hidden=2, bias=False)
    M, W, U, _ = model.parameters()
    with mg.no_grad():
        M[2], W[...], U[...] = np.array([1.0, -1]), np.eye(2), np.array([[1.0, 2], [3, 4]]).T
        _, [(h,)] = model(np.array([[2]]), [(mg.tensor(np.array([[0.5, -0.5]])),)])
    np.testing.assert_allclose(h.numpy(), [[0.536694, -0.743082]], atol=1e-6)


def test_a_sentences_loss_follows_the_chain_rule():
    model = build("rnn", "line", Vocabulary(["I", "love", "food"]), dim=2, hidden=3)
    factors = [("I", ""), ("love", "I"), ("food", "I love"), ("</s>", "I love food")]
    logs = [np.log(model.prob(word, context)) for word, context in factors]
    assert model.loss("I love food").item() == pytest.approx(-np.mean(logs))


def test_a_transformers_layer_sees_exactly_its_span():
    model = build("transformer", dim=4, layers=1, span=3)
    same = model.distribution("a b c d")
    np.testing.assert_allclose(model.distribution("e e e b c d"), same)
    assert not np.allclose(model.distribution("a e c d"), same)


def test_the_birnn_uses_both_sides_of_a_blank():
    model = build("birnn", "line", dim=3, hidden=3, layers=2)
    p = model.distribution("a ___ b c")
    assert not np.allclose(p, model.distribution("d ___ b c"))
    assert not np.allclose(p, model.distribution("a ___ b d"))
    assert model.score("a e b c").tokens[1].probability == pytest.approx(p[VOCABULARY.id_of("e")])


@pytest.mark.parametrize("name", NEURAL)
def test_lines_score_the_same_alone_and_together_in_any_batch(name, monkeypatch):
    model, lines = small(name, "line"), ["a", "b c", "e d c b a"]
    alone = np.concatenate([[token.log_prob for token in model.score(x).tokens] for x in lines])
    assert len(alone) == model.evaluate(lines).tokens == 11
    for positions in (1, 4, 1000):
        monkeypatch.setattr(NeuralModel, "positions_at_once", lambda self, n=positions: n)
        text = Text.from_string(lines, VOCABULARY, "line")
        np.testing.assert_allclose(model.log_probs(text), alone)


@pytest.mark.parametrize("name", NEURAL)
def test_a_stream_scores_the_same_in_pieces_of_any_length(name, monkeypatch):
    span = {"span": 5} if hasattr(MODELS[name].Options, "span") else {}
    model, text = small(name, "stream", **span), Text(IDS[:37], "stream")
    whole = model.loss(text).item()
    for positions in (1, 3, 16):
        monkeypatch.setattr(NeuralModel, "positions_at_once", lambda self, n=positions: n)
        assert -model.log_probs(text).mean() == pytest.approx(whole)


@pytest.mark.parametrize("name", ["cnn", "lstm", "transformer"])
def test_the_state_has_one_shape_from_the_second_token_on(name):
    model = small(name, "stream", **({} if name == "lstm" else {"span": 9}))
    state, sizes = model.start(), []
    for token in IDS[:20]:
        _, state = model.advance(state, np.array([token]))
        sizes.append(lm.models.base.map_state(lambda part: part.shape, state))
    assert sizes[1:] == [sizes[-1]] * 19


@pytest.mark.parametrize("name", NEURAL)
def test_batches_of_one_shape_run_the_same_ops_whatever_their_tokens_and_padding(name):
    def ops(lines):
        batch, seen = model.whole(Text.from_string(lines, VOCABULARY, "line")), []
        with mg.observe(lambda event: seen.append((event.op.name, event.results[0].shape))):
            _, state = model.batch_loss(batch)
            model.next_log_probs(batch.inputs, state)
        return seen

    model = small(name, "line")
    assert ops(["a b c d", "a", "e e e"]) == ops(["b b", "c a", "d d e a"]) != []


@pytest.mark.parametrize("name", ["feedforward", "bengio", "cnn"])
def test_hidden_layers_start_with_no_bias_and_weights_within_their_bound(name):
    family = MODELS[name]
    start = family(VOCABULARY, "line", family.Options(layers=2)).state_dict()
    del start["M"]
    for values in start.values():
        bound = 0 if values.ndim == 1 else (values.size / values.shape[-1]) ** -0.5
        assert np.abs(values).max() == pytest.approx(bound, rel=0.05)


def spy_on_reading(model, monkeypatch):
    """The list of the shapes of the inputs that reach the model from now on."""
    shapes, logits = [], model.logits

    def spy(inputs, state):
        shapes.append(inputs.shape)
        return logits(inputs, state)

    monkeypatch.setattr(model, "logits", spy)
    return shapes


@pytest.mark.parametrize("unit", ["line", "stream"])
@pytest.mark.parametrize("length", [1, 3, 25, 40])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bengio", {}),
        ("loglinear", {"cache": 6}),
        ("lstm", {}),
        ("transformer", {"span": 3}),
        ("transformer", {"span": 5, "positions": "learned"}),
        ("cnn", {"span": 3, "width": (2, 4), "pool": "mean", "activation": "tanh"}),
        ("cnn", {"width": (2, 4), "pool": "last", "activation": "tanh"}),
    ],
)
def test_a_prefix_reads_as_it_does_token_by_token(name, options, length, unit, monkeypatch):
    monkeypatch.setattr(NeuralModel, "positions_at_once", lambda self: 4)
    model, ids = small(name, unit, **options), IDS[:length].copy()
    ids[::23] = BOUNDARY
    fast, state = model.prefill(ids)
    slow, slow_state = lm.LanguageModel.prefill(model, ids)
    for token in IDS[:4, None]:
        np.testing.assert_allclose(fast, slow, rtol=1e-9)
        fast, state = model.advance(state, token)
        slow, slow_state = model.advance(slow_state, token)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("bengio", [(1, 4)]),
        ("cnn", [(1, 64), (1, 2)]),
        ("transformer", [(1, 64), (1, 63)]),
        ("rnn", [(1, 64)] * 78 + [(1, 9)]),
    ],
)
@pytest.mark.parametrize("mixed", [False, True])
def test_a_long_prefix_is_read_in_pieces_and_only_as_needed(name, expected, mixed, monkeypatch):
    model = small(name, "stream")
    shapes = spy_on_reading(model, monkeypatch)
    with mg.unfused():  # compiled, the spy would see only the calls that are recorded
        (lm.models.mixture.Mixture([model]) if mixed else model).predict("a b " * 2500)
    assert shapes == expected


@pytest.mark.parametrize("name", NEURAL)
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_scoring_holds_a_bounded_number_of_logits(name, unit, monkeypatch):
    monkeypatch.setattr(NeuralModel, "positions_at_once", lambda self: 64)
    model, sizes = small(name, unit), []
    ids = np.tile(np.append(IDS, np.int32(BOUNDARY)), 50)
    with mg.observe(
        lambda e: e.op.name in ("cross_entropy", "log_softmax") and sizes.append(e.args[0].size)
    ):
        model.log_probs(Text(ids, unit))
    assert 0 < max(sizes) <= 64 * model.V


@pytest.mark.parametrize("name", NEURAL)
def test_the_estimate_of_a_steps_memory_is_near_the_truth(name, device):
    if device != "cpu":
        pytest.skip("it is the host's memory that is traced")
    model = MODELS[name](Vocabulary(map(str, range(1000))), "stream")
    batches = Batches.of(model, Text(np.tile(IDS, 50), "stream"), 512, 1)
    if not isinstance(model, lm.WindowModel):
        batches = Batches.of(model, batches.text, 8, 64)
    model, batch = model.train(), next(iter(batches))
    tracemalloc.start()
    with mg.unfused():  # which takes more than compiled code does
        model.batch_loss(batch)[0].backward()
    used = tracemalloc.get_traced_memory()[1] - 4 * model.parameter_count
    tracemalloc.stop()
    assert 0.5 < model.step_memory(batches.rows, batches.length) / used < 2.5


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize("name", ["feedforward", "cnn"])
def test_any_activation_will_do(name, activation):
    model = small(name, "line", activation=activation)
    model.loss("a b").backward()
    assert np.abs(model.W_o.grad.numpy()).max() > 0


@pytest.mark.parametrize("name", NEURAL)
def test_no_bias_leaves_none(name):
    model = small(name, "line", bias=False)
    assert not [path for path in model.blocks() if path.split(".")[-1] in ("b", "u")]
    assert model.evaluate(["a b"]).tokens == 3


@pytest.mark.parametrize("name", NEURAL[1:])
def test_dropout_is_for_training_alone(name):
    model = small(name, "line", dropout=0.5)
    before = model.evaluate(["a b c"]).loss
    model.train()
    assert model.loss("a b c").item() != pytest.approx(before)
    assert model.evaluate(["a b c"]).loss == before
    assert model.training


def test_tying_projects_only_where_the_sizes_differ():
    assert "W_o" not in build("gru", dim=4, hidden=4, tie=True).blocks()
    assert build("gru", dim=4, hidden=6, tie=True).blocks()["W_o"] == (6, 4)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cnn", {"hidden": (4, 4), "layers": 3}, "--hidden has 2 values for 3 layers"),
        ("cnn", {"bare": True}, "--pool max or mean"),
        ("transformer", {"dim": 10, "heads": 4}, "multiple of --heads"),
        ("bengio", {"order": 1}, "--order must be at least 2"),
        ("lstm", {"hidden": 10**6}, r"about 4,000,\d+,\d+,\d+ parameters.* GB"),
        ("lstm", {"hidden": 10**20}, "too large for any memory"),
        ("bengio", {"dim": 10**7, "order": 1000}, "GB of memory"),
    ],
)
def test_impossible_shapes_are_refused(name, options, message):
    with pytest.raises(UserError, match=message):
        build(name, **options)
