"""The numbers behind each plot, against the equations; and the pictures, as users get them."""

import itertools
import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.text import Text

import lm
import minigrad as mg
from lm.cli import main
from lm.plots import KINDS, fonts, projection
from lm.text import Tokeniser, Vocabulary

WORDS = [*"abcdefgh"]
SENTENCE = "a b c a d e"
IDS = np.array([[0, 2, 3, 4, 2, 5, 6]])  # the start marker, and the sentence
LINES = [" ".join(np.random.default_rng(i).choice(WORDS, 6)) for i in range(30)]
ODD = ["$x^$", "$$", "<b>&", "\\frac", "_a", "[red]", "\x1b[2J", "猫", "-->"]


def build(family, words=WORDS, unit="line", tokens="word", **options):
    """An untrained model whose weights are large enough to tell positions apart."""
    family = lm.MODELS.get(family, family)
    vocabulary = Vocabulary(words, Tokeniser(tokens))
    return family(vocabulary, unit, family.Options(**{"dim": 4, "init_scale": 1.0} | options))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lettering(figure):
    return [text.get_text() for text in figure.findobj(Text)]


class Loop(lm.SequenceModel):
    """A student's: a lookup at each step, two gated layers in one loop, and no names."""

    def build(self):
        self.table = mg.nn.Parameter(mg.randn(self.V, 4))
        self.gates = [mg.nn.Linear(4, 4) for _ in range(2)]
        self.out = mg.nn.Linear(4, self.V)

    def forward(self, ids, state=None):
        state, tops = list(state or [mg.zeros(len(ids), 4)] * 2), []
        for t in range(ids.shape[1]):
            x = self.table[ids[:, t]]
            for i, gate in enumerate(self.gates):
                g = mg.sigmoid(gate(x))
                x = state[i] = g * state[i] + (1 - g) * x
            tops.append(x)
        return self.out(mg.stack(tops, axis=1)), state


class Kim(lm.WindowModel):
    """A student's: attention over the window, then a convolution that is pooled over all of it."""

    def build(self):
        self.embedding = mg.nn.Embedding(self.V, 4)
        self.conv = mg.nn.Conv1d(4, 5, width=2)
        self.out = mg.nn.Linear(5, self.V)

    def features(self, history):
        x = self.embedding(history)
        self.mixed = mg.attention(x, x, x)
        return mg.tanh(self.conv(x))

    def forward(self, history):
        return self.out(self.features(history).max(axis=1).named("pooled"))


# The numbers


@pytest.mark.parametrize(("family", "names"), [("gru", "zr"), ("lstm", "ifo")])
def test_gates_are_those_of_the_equations(family, names):
    model = build(family, hidden=(3, 5))
    x = model.embed(IDS)
    for layer, cell in enumerate(model.rnn.layers):
        h = cell.over_time(x)[0]
        before = np.vstack([np.zeros(h.shape[-1]), h.numpy()[0, :-1]])
        found = lm.plot("gates", model, SENTENCE, layer=layer).values["gates"]
        assert list(found) == [*names]
        for name, W, U, b in zip(names, cell.W, cell.U, cell.b, strict=False):
            wanted = sigmoid(x.numpy()[0] @ W.numpy() + before @ U.numpy() + b.numpy())
            np.testing.assert_allclose(found[name], wanted, atol=1e-5)
        x = h


def test_attention_is_the_softmax_of_each_head():
    model = build("transformer", heads=2, layers=2, span=3)
    block = model.layers[0]
    x = block.norms[0](model.embed(IDS)).numpy()[0]
    Q, K = x @ block.attend.W_q.numpy(), x @ block.attend.W_k.numpy()
    distance = np.arange(7)[:, None] - np.arange(7)
    scores = np.exp(Q[:, 2:] @ K[:, 2:].T / 2**0.5 - distance / 16) * np.isin(distance, [0, 1, 2])
    (head,) = lm.plot("attention", model, SENTENCE, layer=0, heads=1).values["heads"]
    np.testing.assert_allclose(head["weights"], scores / scores.sum(1, keepdims=True), atol=1e-5)
    assert len(lm.plot("attention", model, "a").values["heads"]) == 4


@pytest.mark.parametrize("family", ["rnn", "cnn", "transformer", "bengio", Loop, Kim])
def test_saliency_matches_finite_differences(family):
    """No token recurs, so the derivative by a row of the table is that by one position."""
    model = build(family).astype(np.float64)
    table = next(p for p in model.parameters() if p.shape == (model.V, 4))
    slopes = np.zeros((6, 4))
    for t, j in np.ndindex(slopes.shape):
        start = table[2 + t, j].item()
        for sign in (1, -1, 0):
            with mg.no_grad():
                table[2 + t, j] = np.float64(start + sign * 1e-5)
            slopes[t, j] += sign and sign * np.log(model.prob("g", "a b c d e f"))
    (found,) = lm.plot("saliency", model.freeze(), "a b c d e f g").values.values()
    np.testing.assert_allclose(found["norms"][1:], np.linalg.norm(slopes / 2e-5, axis=1), atol=1e-7)
    assert found["probability"] == pytest.approx(model.prob("g", "a b c d e f"))
    assert all(not p.requires_grad and p.grad is None for p in model.parameters())


def test_a_cnn_has_no_gradient_beyond_its_receptive_field():
    model = build("cnn", hidden=8, width=2, span=2, activation="tanh")
    (found,) = lm.plot("saliency", model, SENTENCE).values.values()
    assert (found["norms"] > 0).tolist() == [False] * 3 + [True] * model.receptive_field()


@pytest.mark.parametrize("span", [3, 64])
@pytest.mark.parametrize("pool", ["max", "last+max", "mean", "last"])
def test_filters_list_their_best_ngrams_and_the_winner(pool, span):
    model = build("cnn", hidden=4, width=2, pool=pool, span=span, residual=True, activation="tanh")
    M, (conv, _) = model.M.numpy(), model.layers[0]
    W, ids = conv.W.numpy(), model.vocabulary.ids_of

    def respond(before, last):
        return np.tanh(before @ W[0] + last @ W[1] + conv.b.numpy()) + last

    found = lm.plot("filters", model, SENTENCE, on=LINES, filters=(3, 1)).values
    bigrams = {pair for line in LINES for pair in itertools.pairwise(["</s>", *line.split()])}
    best = sorted(bigrams, key=lambda pair: -respond(*M[ids(pair)])[3])[:5]
    assert found["ngrams"][3] == [" ".join(pair).replace("</s>", "↵") for pair in best]
    X = respond(np.vstack([np.zeros(4), M[IDS[0, :-1]]]), M[IDS[0]])[:, [3, 1]]
    np.testing.assert_allclose(found["responses"], X, atol=1e-5)
    if "max" in pool:
        first = max(len(X) - span, 0)
        assert found["winners"].tolist() == (first + X[first:].argmax(axis=0)).tolist()
    else:
        assert found["winners"] is None


def test_a_deeper_filter_reads_a_longer_ngram():
    model = build("cnn", hidden=3, width=(2, 3), activation="maxout")
    for layer, n in enumerate([2, 4]):
        ngrams = lm.plot("filters", model, on=LINES, layer=layer).values["ngrams"]
        assert len(ngrams) == 3 and {len(each.split()) for each in ngrams[0]} == {n}


def test_a_unit_is_shown_after_it_has_read_the_token():
    model = build("lstm", hidden=(3, 5))
    h, c = model.rnn.layers[0].over_time(model.embed(IDS))
    for name, wanted in {"h": h, "c": c}.items():
        text = f"{SENTENCE}\n\n{SENTENCE}"  # each line is read afresh
        found = lm.plot("units", model, text, units=(2, 0), layer=0, value=name).values
        for line in (found["activations"][:6], found["activations"][7:]):
            np.testing.assert_allclose(line, wanted.numpy()[0, 1:][:, [2, 0]], atol=1e-6)


def test_the_search_finds_a_planted_unit():
    """Unit 2 latches on at ( and off at ). The others only echo the last character."""
    model = build("rnn", "ab()", "stream", "char", hidden=4, bias=False)
    (cell,) = model.rnn.layers
    with mg.no_grad():
        model.M[:, 2] = np.array([0, 0, 0, 0, 10, -10], np.float32)
        model.M[4:, [0, 1, 3]] = 0
        cell.W[...], cell.U[...] = np.eye(4, dtype="f"), np.diag([0, 0, 4, 0]).astype("f")
    rng = np.random.default_rng(0)
    lines = [")" + "{}({}){}".format(*map("".join, rng.choice([*"ab"], (3, 5)))) for _ in range(40)]
    assert lm.plot("units", model, on=lines).values["units"][0] == 2
    found = lm.plot("units", model, "a(b)a", on=lines, like=r"\([ab]*", top=1)
    assert found.values["units"] == [2] and found.passages[0].heading.endswith("pattern 1.00")


@pytest.mark.parametrize("family", ["birnn", "bengio", "feedforward", "cnn", "transformer"])
@pytest.mark.parametrize("unit", ["line", "stream"])
def test_every_family_with_a_hidden_layer_has_units(family, unit):
    found = lm.plot("units", build(family, unit=unit), on=LINES[:5], top=1).values
    assert found["activations"].shape == (len(found["tokens"]), 1) and found["activations"].any()


def test_a_students_loop_needs_no_names():
    model = build(Loop)
    gates = lm.plot("gates", model, SENTENCE).values["gates"]
    assert list(gates) == ["gate 0", "gate 1"]
    wanted = sigmoid(model.gates[0](model.table[IDS[0]]).numpy())
    np.testing.assert_allclose(gates["gate 0"], wanted, atol=1e-6)
    assert lm.plot("units", model, SENTENCE, units=0).values["value"] == "stack"


def test_a_students_window_has_attention_filters_and_units():
    model = build(Kim, order=5)
    found = lm.plot("attention", model, "a b").values
    x = model.embedding(np.array([0, 0, 2, 3])).numpy()
    scores = np.exp(x @ x.T / 2)
    assert found["tokens"] == ["<s>", "<s>", "a", "b"]
    np.testing.assert_allclose(found["heads"][0]["weights"].T, scores.T / scores.sum(1), atol=1e-6)
    found = lm.plot("filters", model, SENTENCE, on=LINES, filters=range(5)).values
    assert found["tokens"] == ["a", "d", "e"]
    assert found["winners"].tolist() == model.features(IDS[:, -4:]).numpy()[0].argmax(0).tolist()
    assert lm.plot("units", model, SENTENCE, units=0).values["value"] == "pooled"


def test_tsne_keeps_clusters_apart():
    rng, cluster = np.random.default_rng(0), np.arange(36) // 6
    x = 3 * rng.normal(size=(6, 20))[cluster] + rng.normal(size=(36, 20))
    y = projection.tsne(x)
    nearest = np.linalg.norm(y[:, None] - y, axis=-1).argsort(axis=1)[:, :6]
    assert (cluster[nearest] == cluster[:, None]).all()


def test_pca_keeps_the_distances_within_a_plane():
    flat = np.random.default_rng(0).normal(size=(5, 2))
    points, kept = projection.pca(flat @ np.linalg.qr(np.arange(8.0).reshape(4, 2))[0].T + 7)
    distances = [np.linalg.norm(p[:, None] - p, axis=-1) for p in (flat, points)]
    np.testing.assert_allclose(*distances, atol=1e-9)
    assert kept == pytest.approx(1)


# The pictures


def test_labels_never_collide_even_when_the_points_do():
    model = build("rnn", [f"word{i}" for i in range(60)] + [","], hidden=2)
    with mg.no_grad():
        model.M[10:] = model.M.numpy()[10]
    figure = lm.plot("embeddings", model, method="pca")
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 60
    assert not any(a.padded(-0.5).overlaps(b) for a, b in itertools.combinations(boxes, 2))
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_given_words_are_coloured_by_line_and_unknown_ones_named(caplog):
    figure = lm.plot("embeddings", build("rnn"), "a b zebra\nc d")
    a, b, c, d = (text.get_color() for text in figure.axes[0].texts)
    assert a == b != c == d and "'zebra'" in caplog.text


def test_a_long_text_wraps_within_the_figure():
    model = lm.train("ngram", LINES, progress=False)
    figure = lm.plot("surprisal", model, "a b " * 40 + "x" * 300 + " c")
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    spelling = 1 + 301 * np.log2(257)
    assert f"1 unknown, in italics: {spelling:,.0f} more to spell" in figure.passages[0].heading


def test_hebrew_runs_from_right_to_left():
    figure = lm.plot("surprisal", build("rnn", ["אני", "אוהב"]), "אני אוהב")
    x = {text.get_text(): text.get_position()[0] for text in figure.axes[0].texts}
    assert x["אני"] > x["אוהב"]


@pytest.mark.parametrize("kind", KINDS)
def test_users_text_stays_text(kind):
    family = {"attention": "transformer", "filters": "cnn"}.get(kind, "gru")
    model = build(family, ODD, layers=1, **{"heads": 1} if kind == "attention" else {"hidden": 2})
    model.history = [{"step": step, "train_loss": 1 / step} for step in (1, 2)]
    models = {name: model for name in ODD[:5]} if KINDS[kind].several else model
    text = None if kind == "curves" else " ".join(ODD)
    figure = lm.plot(kind, models, text, title="$x^$ \x1b")
    ElementTree.fromstring(figure.render("svg"))  # bad mathematics, or bad XML, would raise
    written = lettering(figure)
    assert "$x^$ \\x1b" in written and not any("\x1b" in each for each in written)
    assert all(any(token in each for each in written) for token in ODD[:5])


def test_another_font_is_found_or_the_missing_one_named(monkeypatch, caplog):
    """Of matplotlib's own fonts, only STIX has the script letter, and none has Chinese or Thai."""
    monkeypatch.setattr(fonts, "_installed", lambda: ["STIXGeneral"])
    monkeypatch.setattr(fonts, "_family_with", fonts._family_with.__wrapped__)
    figure = lm.plot("surprisal", build("rnn"), "𝒜 猫 ก")
    assert "STIXGeneral" in figure.axes[0].texts[1].get_fontfamily()
    assert figure.render("pdf").startswith(b"%PDF")
    (message,) = caplog.messages
    assert "has 猫 ก," in message and "Noto Sans CJK and Noto Sans Thai" in message


@pytest.mark.parametrize(
    ("kind", "family", "text", "options", "message"),
    [
        ("atention", "gru", "a", {}, "Did you mean attention"),
        ("attention", "gru", "a", {}, "gru has no attention"),
        ("attention", "transformer", None, {}, "needs a text"),
        ("attention", "transformer", "a " * 301, {}, "room for 300 tokens, and the text has 301"),
        ("attention", "transformer", "a\nb", {}, "a single line"),
        ("attention", "transformer", "a", {"heads": 4}, "no head 4: they are numbered from 0 to 3"),
        ("attention", "transformer", "a", {"head": 1}, "Did you mean --heads"),
        ("gates", "rnn", "a", {}, "rnn has no gates"),
        ("gates", "gru", " \n", {}, "no tokens"),
        ("gates", "gru", "a", {"layer": 1}, "no layer 1"),
        ("saliency", "birnn", "a", {}, "doesn't read from left to right"),
        ("filters", "gru", "a", {}, "gru has no filters"),
        ("filters", "cnn", None, {}, "--on"),
        ("filters", "cnn", None, {"on": ["zebra"]}, "no 3 known tokens in a row"),
        ("units", "logbilinear", "a", {"value": "h"}, "no value 'h', only x"),
        ("units", "gru", "a b", {"like": "("}, "no regular expression"),
        ("units", "gru", "a b", {"like": "zebra"}, "matches none"),
        ("embeddings", "gru", "a b", {}, "from 3 to 400"),
        ("curves", "gru", None, {}, "no training history"),
        ("curves", "gru", "a", {}, "takes no text"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_mistakes_are_named(kind, family, text, options, message):
    with pytest.raises(lm.UserError, match=message):
        lm.plot(kind, build(family), text, **options)


@pytest.mark.parametrize("kind", ["embeddings", "units", "gates", "filters", "saliency"])
def test_models_without_embeddings_or_layers_are_told_so(kind):
    for family in ("ngram", "loglinear"):
        budget = {"steps": 1} if family == "loglinear" else {}
        with pytest.raises(lm.UserError, match=f"{family} (has|is|looks up) no"):
            lm.plot(kind, lm.train(family, LINES, progress=False, **budget), SENTENCE)


# The command


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("toy.txt").write_text("\n".join(LINES))
    for name in ("gru", "rnn"):
        lm.train(name, "toy.txt", dim=4, hidden=4, steps=2, output=f"{name}.safetensors")

    def run(line, status=0):
        capsys.readouterr()
        assert main(["plot", *shlex.split(line)]) == status
        return capsys.readouterr()

    return run


def test_the_command_draws_several_runs_and_replaces_nothing(run):
    assert run("curves gru.safetensors rnn.safetensors").out == "curves.png\n"
    assert Path("curves.png").read_bytes().startswith(b"\x89PNG")
    assert "--force" in run("curves gru.safetensors -o curves.png", 1).err
    assert ".png, .svg, .pdf" in run("curves gru.safetensors -o curves.jpg", 1).err
    figure = lm.plot("curves", ["gru.safetensors", "rnn.safetensors"], against="tokens")
    history = lm.load("rnn.safetensors").history
    assert figure.values["rnn"]["train_loss"] == [(e["tokens"], e["train_loss"]) for e in history]
    assert {"gru", "rnn"} <= set(lettering(figure))


def test_the_command_reads_a_file_and_finds_the_training_text(run):
    Path("short.txt").write_bytes("a b\r\nc\r\n".encode("utf-16"))
    printed = run("units gru.safetensors short.txt --top 2 --no-figure --json")
    assert json.loads(printed.out)["values"]["tokens"] == ["a", "b", "</s>", "c"]
    assert "not at hand" not in printed.err
    Path("toy.txt").write_text("h g f e d c b a\n" * 5)  # it is no longer what the model learnt
    assert "--on" in run("units gru.safetensors", 1).err
    assert "is a model, not a text" in run("surprisal gru.safetensors rnn.safetensors", 2).err
    assert all(kind in run("--help").out for kind in KINDS) and "--like" in run("units -h").out


def test_surprisal_in_a_terminal(run, monkeypatch):
    line = "surprisal gru.safetensors rnn.safetensors 'a [red] \x1b[2J' --no-figure"
    assert "\x1b" not in run(line).out and "[red]" in run(line).out
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm-256color")
    out = run(line).out
    assert out.count("[red]") == out.count("\\x1b[2J") == 2 and "48;" in out
    assert "\x1b[2J" not in out and not list(Path().glob("*.png"))


def test_subwords_keep_their_spaces(caplog):
    lines = ["the cat sat on the mat", "the dog sat on the cat 猫"] * 10
    model = lm.train("gru", lines, tokens="bpe", dim=4, hidden=4, steps=1, progress=False)
    (passage,) = lm.plot("surprisal", model, "the cat\nsat").passages
    assert "".join(span.text for span in passage.spans) == "the cat↵sat↵"
    assert {"the", "␣cat"} <= set(lettering(lm.plot("gates", model, "the cat")))
    assert [span.text for span in model.score("犬").spans()] == ["·", "·", "犬", "↵"]
    assert {" the", " sat"} <= set(lm.plot("embeddings", model).values["tokens"])
    given = lm.plot("embeddings", model, "cat sat on zebra").values["tokens"]
    assert given == [" cat", " sat", " on"] and "'zebra'" in caplog.text
    assert len(lm.plot("units", model, on=lines, like="猫", top=1).values["units"]) == 1


def test_learned_positions_are_no_tokens_and_limit_the_text():
    model = build("transformer", positions="learned", span=12, activation="gelu")
    x = model.embed(IDS[:, :1])
    h = model.with_positions(x, None)[0]
    (gradient,) = mg.gradients(mg.log_softmax(model.output(model.norm(h)))[0, 0, 2], [x])
    (found,) = lm.plot("saliency", model, "a").values.values()
    assert found["norms"] == pytest.approx([np.linalg.norm(gradient.numpy())])
    assert len(lm.plot("units", model, on=["a b c " * 20], value="gelu").values["tokens"]) == 11
    with pytest.raises(lm.UserError, match="at most 11 tokens in one pass"):
        lm.plot("attention", model, "a " * 12)
