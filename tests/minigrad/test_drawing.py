"""mg.draw, checked by reading the SVG that it makes."""

import itertools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad.core.tensors import OPS
from tests.minigrad.pictures import (
    AWKWARD_NAMES,
    awkward,
    lay_out,
    neuron,
    numbers_in,
    on_a_slide,
    overlaps,
    player_steps,
    shape_titled,
    shapes,
    size,
    texts,
    titles,
    written_rnn,
)


def gradient_on(drawing, title):
    return numbers_in(shape_titled(drawing, title).lines[-1])


def norm(tensor):
    return np.linalg.norm(tensor.numpy())


def lightness(shape):
    return sum(bytes.fromhex(shape.fill[1:]))


def test_drawing_from_several_threads_leaves_standard_error_open(capfd):
    drawing = mg.draw(mg.tensor(1.0, True).tanh())
    with ThreadPoolExecutor(4) as pool:
        pictures = list(pool.map(drawing.render, ["svg"] * 40))
    os.write(2, b"still heard")
    assert capfd.readouterr().err == "still heard"
    assert len(set(pictures)) == 1


def test_every_format_is_written_with_no_program_on_the_path(tmp_path):
    script = (
        "import sys, minigrad as mg; assert 'pygraphviz' not in sys.modules\n"
        "drawing = mg.draw(mg.tensor(1.0, True).tanh())\n"
        "for ending in 'svg png pdf dot HTML'.split(): drawing.save('graph.' + ending)"
    )
    environment = os.environ | {"PATH": "", "PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True
    )
    assert (done.returncode, done.stderr) == (0, b"")
    starts = {
        "svg": b"<?xml",
        "png": b"\x89PNG",
        "pdf": b"%PDF",
        "dot": b"digraph",
        "HTML": b"<!doc",
    }
    for ending, start in starts.items():
        assert (tmp_path / f"graph.{ending}").read_bytes().startswith(start)


def test_a_notebook_gets_svg():
    assert "h = tanh(v2)" in texts(mg.draw(neuron()[0])._repr_svg_().encode())


def test_bad_arguments_are_named(tmp_path):
    loss = neuron()[0]
    with pytest.raises(ValueError, match="svg, png, pdf, dot, html; not as 'jpg'"):
        mg.draw(loss).save(tmp_path / "graph.jpg")
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match="takes a tensor"):
        mg.draw(mg.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="no fused op 'gru'"):
        mg.draw(loss, opened="gru")
    with pytest.raises(ValueError, match="depth"):
        mg.draw(loss, depth=-1)
    with pytest.raises(ValueError, match=r"2 tokens.*no loop of 2 steps"):
        mg.draw(written_rnn(3)[0], tokens=["a", "b"])


def test_a_tensor_with_no_graph_says_so():
    assert "No graph was recorded" in mg.draw(mg.tensor([1.0, 2.0]) * 2).source


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_are_shown_as_typed(name):
    drawing = mg.draw(awkward(name), title=name)
    for svg in (drawing.render("svg"), lay_out(drawing.source)):
        shown = texts(svg)
        assert all(shown.count(line) >= 2 for line in name.split("\n"))  # the leaf and the title
    assert player_steps(drawing)[0]["values"][0][0] == name


@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_tokens_are_shown_as_typed(name):
    loss = mg.nn.RNN(5, 6)(mg.randn(1, 2, 5))[0].sum()
    assert set(name.split("\n")) <= set(texts(mg.draw(loss, tokens=[name, "b"]).render("svg")))


@pytest.mark.parametrize("when", ["before", "retained", "freed"])
def test_values_and_gradients_are_the_engines(when):
    loss, w, b, h = neuron()
    expected = [g.item() for g in mg.gradients(loss, [w, b, h])]
    if when != "before":
        loss.backward(retain_graph=when == "retained")
    assert ("grad" in mg.draw(loss).source) == (when != "before")
    drawing = mg.draw(loss, gradients=True)
    for title, x, gradient in zip(["w", "b", "h = tanh(v2)"], [w, b, h], expected, strict=True):
        shown = numbers_in(" ".join(shape_titled(drawing, title).lines[1:]))
        assert shown == pytest.approx([x.item(), gradient], rel=1e-3)


def test_after_an_update_only_what_is_still_true_is_shown():
    loss, w, b, _ = neuron()
    loss.backward()
    mg.optim.SGD([w, b], lr=0.1).step()
    drawing = mg.draw(loss)
    assert shape_titled(drawing, "h = tanh(v2)").lines == ["h = tanh(v2)"]
    assert shape_titled(drawing, "w").lines == ["w", f"grad {w.grad.item():.4g}"]
    assert "weights have changed" in drawing.source


def test_zeros_that_stand_in_for_freed_data_are_not_shown():
    loss = mg.nn.RNN(2, 2)(mg.randn(50, 3, 2))[0].sum()
    loss.backward()
    shown = {name: text for name, text, _ in player_steps(mg.draw(loss))[0]["values"]}
    assert shown["W"] and not shown["x₁"]


def test_a_single_step_keeps_its_token():
    assert "hi" in titles(mg.draw(mg.nn.GRU(2, 2)(mg.randn(1, 1, 2))[0].sum(), tokens=["hi"]))


def test_drawing_changes_nothing():
    layer, x = mg.nn.LSTM(3, 4), mg.randn(2, 3, 3, requires_grad=True)
    loss = mg.dropout(layer(x)[0], 0.5).sum()
    expected = mg.gradients(loss, [x])[0].numpy()
    state, ops, events = mg.get_rng_state(), {name: dict(vars(op)) for name, op in OPS.items()}, []
    with mg.no_grad(), mg.observe(events.append):
        for opened in (False, True):
            mg.draw(loss, gradients=True, opened=opened).render("html")
        mg.explain(loss)
    assert not events and state == mg.get_rng_state()
    assert ops == {name: vars(op) for name, op in OPS.items()}
    assert x.name is None and all(p.grad is None for p in [x, *layer.parameters()])
    loss.backward()
    np.testing.assert_array_equal(x.grad.numpy(), expected)


def test_a_drawing_keeps_the_numbers_of_its_moment():
    loss, w, *_ = neuron()
    drawing = mg.draw(loss)
    with mg.no_grad():
        w[...] = 9
    assert player_steps(drawing)[0]["values"][0] == ["w", "2", ""]


def test_a_users_op_is_drawn_even_with_no_derivative():
    @mg.op
    def tanh(x):  # the name of a built-in op, too
        return x + 1

    loss = tanh(mg.tensor(2.0, True, "x")).named("y")
    drawing = mg.draw(loss, gradients=True)
    assert shape_titled(drawing, "y = tanh(x)").lines[1] == "3"
    assert "has no derivative" in drawing.source


def test_an_op_that_cannot_be_repeated_shows_no_made_up_values():
    calls = []

    @mg.op
    def noisy(x):
        calls.append(x)
        return x + len(calls)

    noisy.backward(lambda grad, out, x: grad)
    loss = noisy(mg.tensor(2.0, True, "x")).named("y") * 2
    loss.backward()
    assert shape_titled(mg.draw(loss), "y = noisy(x)").lines == ["y = noisy(x)"]


def test_values_that_are_not_finite_are_drawn():
    with np.errstate(all="ignore"):
        loss = (mg.log(mg.tensor([0.0, -1.0], True, "x")) * 0).sum()
    assert "[-inf, nan]" in texts(mg.draw(loss, gradients=True).render("svg"))


def test_reshapes_and_constants_are_not_nodes():
    x, W = mg.randn(2, 6, name="x"), mg.nn.Parameter(mg.randn(5, 6), "W")
    loss = (((x @ W.T).reshape(10) * 3) + np.ones(10)).sum()
    assert set(titles(mg.draw(loss))) == {
        "W",
        "x",
        "v1 = x @ Wᵀ",
        "v2 = v1 × 3",
        "v3 = v2 + constant",
        "L = sum(v3)",
    }
    assert any("reshape" in title for title in titles(mg.draw(loss, plumbing=True)))


def test_modules_are_boxes_that_close_below_the_depth():
    net = mg.nn.Sequential(mg.nn.Linear(5, 6), mg.tanh, mg.nn.Linear(6, 5))
    loss = net(mg.randn(5, 5)).sum()
    assert {"Sequential", "layers.0: Linear"} <= set(texts(mg.draw(loss).render("svg")))
    assert {"layers.0.W", "layers.2.W"} <= set(titles(mg.draw(loss)))
    assert shape_titled(mg.draw(loss, depth=1), "layers.2: Linear").lines[1] == "W, b"
    assert titles(mg.draw(loss, depth=0)) == ["input", "Sequential", "L = sum(v1)"]


@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("cell", [mg.nn.RNN, mg.nn.GRU, mg.nn.LSTM])
def test_an_unrolled_layer_has_the_gradients_of_the_fused_one(cell, opened):
    layer, x = cell(5, 6), mg.randn(2, 3, 5, requires_grad=True, name="x")
    loss = (layer(x)[0] ** 2).sum()
    drawing = mg.draw(loss, gradients=True, opened=opened, fold=False, limit=200)
    d_x, d_U = (g.numpy() for g in mg.gradients(loss, [x, layer.layers[0].U]))
    assert gradient_on(drawing, "x") == pytest.approx([np.linalg.norm(d_x)], rel=0.05)
    title, d_U = (
        ("U_" + "zi"[cell is mg.nn.LSTM], d_U[0]) if opened and d_U.ndim == 3 else ("U", d_U)
    )
    assert gradient_on(drawing, title) == pytest.approx([np.linalg.norm(d_U)], rel=0.05)
    assert any("tanh" in title for title in titles(drawing)) == opened
    assert not overlaps(drawing)


def test_a_written_loop_has_a_column_for_each_token_and_a_node_for_each_weight():
    words = ["<s>", "I", "love", "food"]
    drawing = mg.draw(written_rnn(4)[0], tokens=words)
    columns = [shape_titled(drawing, word) for word in words]
    states = [shape_titled(drawing, f"h{t}") for t in range(1, 5)]
    assert sorted(columns, key=lambda shape: shape.left) == columns
    for word, state in zip(columns, states, strict=True):
        assert state.left < (word.left + word.right) / 2 < state.right and state.bottom < word.top
    assert [titles(drawing).count(name) for name in "WUb"] == [1, 1, 1]
    assert not overlaps(drawing)


def test_inputs_made_beforehand_join_the_columns_and_a_fold_beside_them_keeps_its_count():
    M, U, h = mg.nn.Parameter(mg.randn(9, 6)), mg.nn.Parameter(mg.randn(6, 6)), mg.zeros(1, 6)
    for x in [mg.embedding(M, [i]) for i in range(4)]:
        h = mg.tanh(x + h @ U)
    for _ in range(7):
        h = mg.sin(h)
    drawing = mg.draw(h, tokens="a b c d")
    assert [titles(drawing).count(word) for word in "abcd"] == [1, 1, 1, 1]
    assert "× 7 steps" in shape_titled(drawing, "Lₜ = sin(Lₜ₋₁)").lines and not overlaps(drawing)


def test_a_crowd_of_leaves_is_drawn_as_a_range():
    drawing = mg.draw(mg.stack([mg.tensor(1.0, True, f"p{i}") for i in range(1000)]))
    assert set(titles(drawing)) == {"p0", "p1", "p2", "p3 … p998", "p999", "L = stack(p0, …, p999)"}


def test_a_vanishing_gradient_fades():
    loss, hs = written_rnn(6)
    drawing = mg.draw(loss, gradients=True, fold=False)
    norms = [norm(g) for g in mg.gradients(loss, hs)]
    shown = [gradient_on(drawing, f"h{t}")[0] for t in range(1, 7)]
    assert shown == pytest.approx(norms, rel=0.05)
    light = [lightness(shape_titled(drawing, f"h{t}")) for t in range(1, 7)]
    assert np.argsort(light).tolist() == np.argsort(norms)[::-1].tolist()


def test_a_written_loop_folds_and_shows_its_first_and_last_gradients():
    loss, hs = written_rnn(30)
    drawing = mg.draw(loss, gradients=True)
    assert "× 30 steps" in drawing.source and len(shapes(drawing)) < 12
    norms = [norm(g) for g in mg.gradients(loss, [hs[0], hs[-1]])]
    assert gradient_on(drawing, "hₜ = tanh(v3ₜ)") == pytest.approx(norms, rel=0.05, abs=0)


def test_loops_fold_within_loops():
    x = mg.tensor(0.5, True)
    for _ in range(10):
        for _ in range(6):
            x = mg.sin(x * 2)
        x = mg.exp(x)
    drawing = mg.draw(x)
    assert "× 10 steps" in drawing.source and "× 6 steps" in drawing.source
    assert len(shapes(drawing)) == 4


def test_steps_with_different_named_leaves_stay_apart():
    x = mg.randn(1, 6)
    for i in range(6):
        x = mg.tanh(x @ mg.nn.Parameter(mg.randn(6, 6), f"W{i}"))
    drawing = mg.draw(x.sum(), fold=True)
    assert {f"W{i}" for i in range(6)} <= set(titles(drawing)) and "steps" not in drawing.source


def test_numbered_inputs_fold_and_other_names_do_not():
    drawing = mg.draw(written_rnn(30, named_inputs=True)[0])
    assert {"x1 … x30", "v1ₜ = xₜ @ W + b", "v2ₜ = hₜ₋₁ @ U"} <= set(titles(drawing))
    h, words = mg.zeros(3, requires_grad=True), ["the", "cat", "sat", "on", "it"]
    for word in words:
        h = mg.tanh(h + mg.randn(3, name=word))
    assert set(words) <= set(titles(mg.draw(h)))


def test_what_changes_from_step_to_step_is_not_shown_as_one_steps():
    x, total = mg.randn(2, 9, requires_grad=True, name="x"), 0.5
    for t, weight in enumerate([3, 4, 5, 9, 2]):
        total = total + x[:, t] * weight
    assert {"v1ₜ = x[:, t−1]", "v2ₜ = v1ₜ × …"} <= set(titles(mg.draw(total)))


@pytest.mark.parametrize(
    "title",
    ["(a + b) × c", "a − (b − c)", "a / (b × c)", "a × b + c", "(−a)^2", "a^(b + c)", "−(a + b)"],
)
def test_an_equation_has_the_brackets_that_it_needs(title):
    values = {name: mg.tensor(1.5, True, name) for name in "abc"}
    y = eval(title.replace("×", "*").replace("−", "-").replace("^", "**"), values).named("y")
    crowd = [mg.sin(y * n).named(f"s{n}") for n in range(12)]
    drawing = mg.draw(mg.stack(crowd), fold=False)
    assert shape_titled(drawing, "y").lines[0].replace(")(", ") (") == f"y = {title}"
    apart = mg.draw(mg.stack(crowd), fold=False, plumbing=True)
    assert "v1" in shape_titled(apart, "y").lines[0]


def test_different_tensors_have_different_names():
    layers = [mg.nn.Linear(2, 2), mg.nn.Linear(2, 2), mg.nn.Embedding(3, 2)]
    x = layers[2]([0]).named("h") @ mg.randn(2, 2, requires_grad=True, name="M")
    loss = layers[1](layers[0](x).named("h")).sum()
    names = {title.split(" = ")[0] for title in titles(mg.draw(loss, depth=1))}
    numbered = {name + mark for name in "Wbh" for mark in ("⁽¹⁾", "⁽²⁾")}
    assert names == {"Embedding.M", "M", "v1", "v2", "L", *numbered}
    assert "∂L/∂W⁽²⁾" in mg.explain(loss) and mg.explain(loss, "markdown").isascii()


def test_a_layer_that_is_called_twice_has_one_set_of_opened_weights():
    layer = mg.nn.GRU(2, 2)
    loss = layer(layer(mg.randn(1, 3, 2))[0])[0].sum()
    d_U = mg.gradients(loss, [layer.layers[0].U])[0]
    drawing = mg.draw(loss, gradients=True, opened=True)
    assert gradient_on(drawing, "U_z") == pytest.approx([norm(d_U[0])], rel=0.05)


class Translator(mg.nn.Module):
    """Attention, with the decoder written in each of the usual ways."""

    def __init__(self, style):
        self.style, self.embed = style, mg.nn.Embedding(9, 4)
        both = style == "both ways"
        self.encoder = mg.nn.GRU(4, 2 if both else 4, bidirectional=both)
        self.decoder = mg.nn.LSTM(4, 4) if "layer" in style else mg.nn.GRUCell(4, 4)
        self.output = mg.nn.Linear(4, 9)

    def forward(self, x, y):
        H = self.encoder(self.embed(x))[0]

        def attended(q):
            return mg.softmax(q @ H.swapaxes(1, 2)) @ H

        if self.style == "layer at once":
            return mg.cross_entropy(self.output(attended(self.decoder(self.embed(y))[0])), y)
        s, state, loss = mg.zeros(2, 1, 4), None, 0
        for t in range(y.shape[1]):
            u = self.embed(y[:, t : t + 1]) + attended(s)
            if self.style == "layer by steps":
                s, state = self.decoder(u, state)
            else:
                s = self.decoder(u[:, 0], s[:, 0])[:, None]
            loss = loss + mg.cross_entropy(self.output(s), y[:, t : t + 1])
        return loss


@pytest.mark.parametrize("steps", [3, 25])
@pytest.mark.parametrize("style", ["cell", "both ways", "layer by steps", "layer at once"])
def test_attention_is_drawn_once_and_fits_a_slide(style, steps):
    drawing = mg.draw(Translator(style)(np.ones((2, 5), int), np.ones((2, steps), int)))
    assert sum("softmax" in title for title in titles(drawing)) == 1
    assert on_a_slide(drawing) > 0.85 and not overlaps(drawing)


@pytest.mark.parametrize("after", [False, True])
def test_a_gru_over_500_steps_is_folded_and_keeps_its_parameters(after):
    embed, layer, output = mg.nn.Embedding(9, 5), mg.nn.GRU(5, 8), mg.nn.Linear(8, 9)
    ids = np.arange(2000).reshape(4, 500) % 9
    loss = mg.cross_entropy(output(layer(embed(ids))[0]), ids)
    if after:
        loss.backward()
    drawing = mg.draw(loss)
    assert "× 500 steps" in drawing.source and len(shapes(drawing)) < 15
    assert {"M", "U", "GRU.W", "GRU.b", "Linear.W", "Linear.b"} <= set(titles(drawing))


def test_a_sequence_too_long_to_unroll_stays_one_call():
    drawing = mg.draw(mg.nn.RNN(1, 2)(mg.randn(1, 2001, 1))[0].sum())
    assert "(1, 2001, 2)" in texts(drawing.render("svg")) and len(shapes(drawing)) < 10


def test_a_very_long_chain_is_one_step():
    y = mg.tensor(0.0, True, "x")
    for _ in range(3000):
        y = y + 1
    drawing = mg.draw(y)
    assert titles(drawing) == ["x", "Lₜ = Lₜ₋₁ + 1"] and "× 3,000 steps" in drawing.source


def test_a_long_graph_with_no_pattern_still_fits_a_slide():
    y = mg.tensor(0.5, True, "x")
    for i in np.random.default_rng(0).integers(3, size=1000):
        y = [mg.sin, mg.cos, mg.tanh][i](y)
    drawing = mg.draw(y.named("last"))
    assert "more ops" in drawing.source and titles(drawing)[-1].startswith("last")
    assert size(drawing)[0] < 1500 and not overlaps(drawing)


def test_a_deep_network_is_broken_into_lines_in_reading_order():
    net = mg.nn.Sequential(*(part for _ in range(12) for part in (mg.nn.Linear(6, 6), mg.sigmoid)))
    drawing = mg.draw(net(mg.randn(5, 6)).sum())
    layers = [shape_titled(drawing, f"layers.{i}: Linear") for i in range(0, 24, 2)]
    assert on_a_slide(drawing) > 0.9 and layers[0].bottom < layers[-1].top
    assert all(b.left > a.right or b.top > a.bottom for a, b in itertools.pairwise(layers))


@pytest.mark.parametrize("sample", mg.SAMPLES.values(), ids=mg.SAMPLES)
def test_every_op_is_drawn_and_explained_before_and_after_backward(sample):
    inputs = [mg.tensor(x, True, f"in{i}") for i, x in enumerate(sample.inputs())]
    loss = sample.function(*inputs).sum()
    expected = [norm(g) for g in mg.gradients(loss, inputs)]
    mg.explain(loss, opened=True)
    loss.backward()
    for opened in (False, True):
        steps = player_steps(mg.draw(loss, opened=opened, limit=8))  # so the layout is quick
        shown = {symbol.split("∂")[-1]: text for symbol, text, _ in steps[-1]["gradients"]}
        for x, size_of_gradient in zip(inputs, expected, strict=True):
            parts = [text for name, text in shown.items() if name.split("_")[0] == x.name]
            values = [n for text in parts for n in numbers_in(text.split("norm")[-1])]
            assert np.linalg.norm(values) == pytest.approx(size_of_gradient, rel=1e-3, abs=1e-9)


@settings(max_examples=30, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(
    program=st.lists(
        st.tuples(st.lists(st.integers(0, 8), min_size=1, max_size=4), st.integers(1, 7)),
        min_size=1,
        max_size=3,
    ),
    options=st.fixed_dictionaries(
        {
            "fold": st.sampled_from([None, True, False]),
            "depth": st.sampled_from([None, 0, 1]),
            "opened": st.booleans(),
            "gradients": st.booleans(),
            "limit": st.sampled_from([8, 100]),
        }
    ),
)
def test_any_program_gives_a_picture_with_no_overlaps(program, options):
    w, linear, gru = mg.randn(5, requires_grad=True, name="w"), mg.nn.Linear(5, 5), mg.nn.GRU(5, 5)
    x = first = mg.randn(1, 3, 5, requires_grad=True)
    steps = [
        mg.tanh,
        linear,
        lambda x: x * w,
        lambda x: x + first,
        lambda x: x * mg.sigmoid(x),
        lambda x: x + mg.randn(5, name="noise"),
        lambda x: mg.nn.Linear(5, 5)(x),
        lambda x: gru(x)[0],
        lambda x: x + gru(x)[1][0][0].reshape(1, 1, 5),
    ]
    for body, count in program:
        for i in body * count:
            x = steps[i](x)
    drawing = mg.draw(x.mean().named("end"), **options)
    assert any(title.startswith("end") for title in titles(drawing))
    assert not overlaps(drawing)
    symbols = [symbol for symbol, *_ in player_steps(drawing)[0]["values"]]
    assert len(set(symbols)) == len(symbols)


@pytest.mark.parametrize(
    ("error", "remedy"),
    [("ImportError", "apt install libglib"), ("ModuleNotFoundError", "pip install pygraphviz")],
)
def test_what_drawing_lacks_is_named(monkeypatch, tmp_path, tmp_path_factory, error, remedy):
    broken = tmp_path_factory.mktemp("broken")
    (broken / "pygraphviz.py").write_text(f"raise {error}")
    monkeypatch.syspath_prepend(broken)
    monkeypatch.delitem(sys.modules, "pygraphviz")
    drawing = mg.draw(mg.exp(mg.ones(1, requires_grad=True)))
    with pytest.raises(OSError, match=remedy):
        drawing.save(tmp_path / "graph.svg")
    assert [drawing.save(tmp_path / "graph.dot")] == list(tmp_path.iterdir())
