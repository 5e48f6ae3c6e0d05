"""The worked examples give the answers found on paper, and their figures are clean."""

import functools
import itertools
import json
import os
from fractions import Fraction as F

import numpy as np
import pytest
from numpy.testing import assert_allclose

import lm
import minigrad as mg
from lm.cli import main
from lm.demos import DEMOS

run = functools.cache(lm.demo)


def test_counts():
    assert run("counts").values == {
        "p(3.8)": F(4, 9),
        "p(4.0, 12 hours)": F(2, 9),
        "p(two drawn are both 4.0)": F(1, 12),
        "p(4.0 | 12 hours)": F(1, 2),
        "p(3.9 or more | 10 hours)": F(2, 5),
        "p(12 hours | 3.9)": F(1, 2),
    }


def test_chain_rule():
    values = run("chain-rule").values
    assert values["factors"] == [F(5, 8), F(3, 5), F(2, 3)]
    assert (values["probability"], values["bigram_probability"]) == (F(2, 8), F(1, 8))


def test_bigram():
    values = run("bigram").values
    assert (values["table"]["finished"]["work"], values["add_one"]) == (F(5, 13), F(1, 3))
    found = {
        prefix: [f"{both[how]['words']} {both[how]['probability']}" for how in ("greedy", "beam")]
        for prefix, both in values["continuations"].items()
    }
    assert found == {
        "I": ["finished work 20/117", "work finished 2/9"],
        "Is the work": ["finished 1", "finished 1"],
        "I saw": ["the beautiful gift 32/429", "the work finished 12/143"],
        "the": ["beautiful gift finished work 25/429", "work finished work finished 15/143"],
    }


def test_logistic():
    values = run("logistic").values
    assert_allclose(values["counted"][1], np.array([0, 0, 10, 0, 8, 5, 3]) / 26)
    assert_allclose(values["converted"], values["counted"], rtol=1e-12)
    assert_allclose(values["learnt"], values["counted"], atol=0.005)
    assert 0 < values["loss"] - values["counted_loss"] < 0.001


def test_activations():
    values, x = run("activations").values, np.array([-2.0, 0, 2])
    expected = {
        "step": ([0, 0, 1], [0, 0, 0]),
        "sigmoid": (1 / (1 + np.exp(-x)), 1 / (2 + 2 * np.cosh(x))),
        "tanh": (np.tanh(x), np.cosh(x) ** -2),
        "relu": ([0, 0, 2], [0, 0, 1]),
        "prelu": ([-0.5, 0, 2], [0.25, 0.25, 1]),
        "elu": ([np.exp(-2) - 1, 0, 2], [np.exp(-2), 1, 1]),
        "gelu": ([-0.0455, 0, 1.9545], [-0.0852, 0.5, 1.0852]),  # x Φ(x), from a normal table
        "maxout": ([1, 0, 2], [-1, 0.25, 2]),
    }
    for name, both in expected.items():
        assert_allclose(list(values[name].values()), both, atol=1e-3, err_msg=name)


def test_xor():
    values = run("xor").values
    assert_allclose(values["outputs"]["linear"], 0.5, atol=1e-4)
    assert_allclose(values["outputs"]["tanh"], [0, 1, 1, 0], atol=1e-2)
    assert_allclose(list(values["errors"].values()), [1, 0], atol=1e-4)
    assert values["solved"] >= values["starts"] - 1


def test_learning_rate():
    slow, caught, right, large = (each["path"] for each in run("learning-rate").values.values())
    assert (np.diff(slow) < 0).all() and slow[-1] > 4
    assert 2.8 < caught[-1] < 3 and abs(caught[-1] - caught[-2]) < 1e-4
    assert abs(right[-1]) < 1e-6
    assert_allclose(large, 4.5 * (-1.1) ** np.arange(31), rtol=0.01)


def test_optimizers():
    values, steps = run("optimizers").values, np.arange(61)[:, None]
    assert_allclose(values["SGD"]["path"], [-4, 1] * (1 - 0.075 * np.array([1, 25])) ** steps)
    assert_allclose(values["Adam"]["path"][1], [-3.8, 0.8])  # its first step is ± the rate
    assert all(each["losses"][-1] < 0.1 for each in values.values())


def test_bengio():
    totals = [each["all"] for each in run("bengio").values.values()]
    assert totals == [4_165_550, 5_073_100, 7_413_050, 8_328_100]


def test_convolution():
    values = run("convolution").values
    assert values["convolution"]["none"] == {"output": [-2, -2], "gradient": [1, 1, -1, -1]}
    assert values["convolution"]["causal"]["output"] == [-1, -2, -2, -2]
    outputs = [each["output"] for each in values["pooling"].values()]
    assert outputs == [[3, 6, 5], [2, 4, 3], [6], [3], [1, 3, 3, 6, 6, 6]]


def test_rnn():
    values = run("rnn").values
    M, W, U, W_o = values["weights"].values()
    states = mg.rnn(M[None, :3], np.zeros((1, 2)), W, U)[0]
    assert_allclose(values["states"], states)
    assert_allclose(values["factors"], mg.softmax(states @ W_o).diagonal(1))
    assert_allclose(np.prod(values["factors"]), values["probability"])
    assert_allclose(sum(values["gradient_by_step"]), values["gradient"])


def test_gru():
    values = run("gru").values
    assert_allclose([values["new h"], values["mg.gru"]], [[0.536694, -0.743082]] * 2, atol=1e-6)


def test_vanishing():
    rnn, large, gru, keeping = (sizes[50] for sizes in run("vanishing").values.values())
    assert max(rnn, gru) < 1e-8 and large > 1e4 and 0.1 < keeping < 2


@pytest.mark.parametrize("name", [n for n in DEMOS if n not in ("counts", "gru", "rnn")])
def test_no_label_is_cut_off_or_lies_on_another(name):
    figure = run(name).figure()
    figure.draw_without_rendering()
    texts = [*figure.texts, *(t for axes in figure.axes for t in [axes.title, *axes.texts])]
    boxes = [(t.get_text(), t.get_window_extent().padded(-1)) for t in texts if t.get_text()]
    clashes = [(a, b) for (a, p), (b, q) in itertools.combinations(boxes, 2) if p.overlaps(q)]
    assert clashes == []
    drawn = figure.get_tightbbox().padded(-0.01)
    assert all(figure.bbox_inches.contains(*corner) for corner in drawn.corners())


def test_a_demo_repeats_and_leaves_the_callers_random_numbers_alone():
    before = mg.get_rng_state()
    first = str(lm.demo("rnn"))
    assert mg.get_rng_state() == before
    mg.seed(7)
    assert str(lm.demo("rnn")) == first


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", DEMOS)
def test_every_demo_prints_text_or_json(name, folder, capsys, monkeypatch):
    monkeypatch.setattr("lm.cli.commands.demo.demo", run)
    assert main(["demo", name, "--no-figure"]) == 0
    assert str(run(name)) in capsys.readouterr().out
    assert main(["demo", name, "--no-figure", "--json"]) == 0
    assert list(json.loads(capsys.readouterr().out)["values"]) == list(run(name).values)
    assert os.listdir(folder) == []


def test_the_list_and_the_source(capsys):
    assert main(["demo", "--json"]) == 0
    assert [each["name"] for each in json.loads(capsys.readouterr().out)] == DEMOS
    assert main(["demo", "xor", "--source"]) == 0
    assert "def run()" in capsys.readouterr().out


def test_a_figure_replaces_a_file_only_by_force(folder, capsys):
    (mine := folder / "convolution.png").write_text("mine")
    assert main(["demo", "convolution", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["figure"] == "convolution-2.png"
    assert main(["demo", "convolution", "-o", "convolution.png"]) == 1
    assert mine.read_text() == "mine"
    assert main(["demo", "convolution", "-o", "convolution.png", "--force"]) == 0
    assert mine.read_bytes().startswith(b"\x89PNG")


def test_a_graph_is_saved_like_a_plot(folder):
    assert main(["demo", "rnn", "-o", "rnn.svg"]) == 0
    assert ">love<" in (folder / "rnn.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "words, message",
    [
        (["xorr"], "xor"),
        (["counts", "-o", "a.png"], "no figure"),
        (["convolution", "-o", "a.txt"], "must end in .png"),
        (["rnn", "-o", "a.txt"], "svg, png"),
        (["convolution", "-o", "nowhere/a.png"], "no folder"),
        (["xor", "-o", "a.png", "--no-figure"], "draw none"),
        (["-o", "a.png"], "name a demo"),
    ],
)
def test_mistakes_get_a_message_and_write_nothing(words, message, folder, capsys):
    assert main(["demo", *words]) != 0
    out, err = capsys.readouterr()
    assert message in err and out == "" and os.listdir(folder) == []
