"""The default picture of each model, and `lm graph`."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.cli import main
from lm.models import MODELS, NeuralModel
from lm.text import Text, Vocabulary
from tests.minigrad.pictures import (
    numbers_in,
    on_a_slide,
    overlaps,
    player_steps,
    shape_titled,
    shapes,
    texts,
    titles,
)

NEURAL = [name for name, family in MODELS.items() if issubclass(family, NeuralModel)]


def untrained(name, **options):
    family = MODELS[name]
    vocabulary = Vocabulary(["I", "love", "food"])
    text = Text.from_string("I love food", vocabulary, "line")
    return family.for_text(vocabulary, text, family.Options(**options))


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("name", NEURAL)
def test_each_model_fits_a_slide_and_names_its_parameters(name, after):
    model = untrained(name)
    loss = model.loss("I love food")
    if after:
        loss.backward()
    drawing = mg.draw(loss)
    words = {word for shape in shapes(drawing) for line in shape.lines for word in line.split(", ")}
    assert {parameter.name for parameter in model.parameters()} <= {w.split(".")[-1] for w in words}
    assert f"{loss.item():.4g}" in words and "food" in drawing.source
    assert not overlaps(drawing) and len(shapes(drawing)) <= 45
    assert on_a_slide(drawing) > 0.9
    assert "reshape" not in drawing.source and "transpose" not in drawing.source


@pytest.mark.parametrize("name", ["rnn", "gru", "lstm"])
def test_a_recurrent_model_has_a_column_for_each_token(name):
    model = untrained(name, layers=2, tie=True)
    drawing = mg.draw(model.loss("I love food"))
    losses = -model.log_probs(lm.text.Text.from_string("I love food", model.vocabulary, "line"))
    columns = [shape_titled(drawing, token) for token in ["<s>", "I", "love", "food"]]
    assert sorted(columns, key=lambda shape: shape.left) == columns
    for column, target, loss in zip(columns, ["I", "love", "food", "</s>"], losses, strict=True):
        (top,) = (shape for shape in shapes(drawing) if f"target: {target}" in shape.lines)
        assert top.left < column.left and column.right < top.right
        assert float(top.lines[-1]) == pytest.approx(loss, rel=1e-3)
    assert titles(drawing).count("M") == 1  # although the output shares it


@pytest.mark.parametrize(
    ("name", "equations"),
    [
        ("gru", ["zₜ = σ(xₜ @ W_z + b_z + hₜ₋₁ @ U_z)", "hₜ = zₜ × hₜ₋₁ + (1 − zₜ) × h̃ₜ"]),
        ("lstm", ["oₜ = σ(xₜ @ rnn.W_o + b_o + hₜ₋₁ @ U_o)", "cₜ = fₜ × cₜ₋₁ + iₜ × c̃ₜ"]),
    ],
)
def test_an_opened_cell_is_its_equations_and_fits_a_slide(name, equations):
    drawing = mg.draw(untrained(name).loss("I love food"), opened=name)
    shown = titles(drawing)
    assert {*equations, "logitsₜ = hₜ @ W_o + b", "W_o"} <= set(shown)
    assert len(set(shown)) == len(shown) and on_a_slide(drawing) > 0.9 and not overlaps(drawing)


def test_birnn_shows_which_state_each_prediction_reads():
    drawing = mg.draw(untrained("birnn").loss("I love food"))
    assert "h_b = stack(h₃⁽²⁾, h₂⁽²⁾, h₁⁽²⁾, h₁⁽²⁾)" in titles(drawing)


@pytest.mark.parametrize("name", NEURAL)
def test_the_player_ends_with_the_gradient_of_every_parameter(name):
    model = untrained(name)
    loss = model.loss("I love food")
    rows = player_steps(mg.draw(loss))[-1]["gradients"]
    shown = [np.linalg.norm(numbers_in(text.split("norm")[-1])) for _, text, _ in rows]
    expected = [np.linalg.norm(g.numpy()) for g in mg.gradients(loss, model.parameters())]
    assert len({symbol for symbol, *_ in rows}) == len(expected)
    assert sorted(shown) == pytest.approx(sorted(expected), rel=1e-3)


def test_joined_emoji_and_wide_spaces_are_not_escaped(tmp_path):
    family, file = "👩\u200d👩\u200d👧", tmp_path / "g.svg"
    assert main(["graph", "rnn", f"a {family}", "--title", "語\u3000語", "-o", str(file)]) == 0
    assert {family, "語\u3000語"} <= set(texts(file.read_bytes()))
    assert main(["graph", "rnn", "語\u3000語", "--tokens", "char", "-o", str(file), "--force"]) == 0
    assert "[\u3000]" in texts(file.read_bytes())


def test_the_gallery_shows_just_what_its_command_makes(tmp_path):
    docs = Path(__file__).parents[2] / "docs"
    runpy.run_path(str(docs / "gallery.py"))["main"](tmp_path)
    shown = re.findall(r"\(gallery/(.+?)\)", (docs / "gallery.md").read_text(encoding="utf-8"))
    made, kept = (
        {file.name for file in folder.iterdir()} for folder in (tmp_path, docs / "gallery")
    )
    assert set(shown) == made == kept


def test_the_command_draws_a_new_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["graph", "gru", "hi!", "--tokens", "char", "--hidden", "7", "--gradients"]) == 0
    assert capsys.readouterr().out == "gru.svg\n"
    shown = texts((tmp_path / "gru.svg").read_bytes())
    assert {"h", "i", "!", "(1, 7)", "grad 1"} <= set(shown)
    assert main(["graph", "gru", "--open", "gru", "-o", "gru.dot"]) == 0
    assert "W_z" in (tmp_path / "gru.dot").read_text(encoding="utf-8")


def test_the_command_draws_a_saved_model_and_names_unseen_tokens(tmp_path, capsys):
    model, file, page = untrained("bengio"), tmp_path / "m.safetensors", tmp_path / "m.html"
    model.save(file)
    assert main(["graph", str(file), "I love cats", "-o", str(page)]) == 0
    assert "cats" in capsys.readouterr().err
    assert f"{model.loss('I love cats').item():.4g}" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["ngram"], "no computation graph"),
        (["grru"], "Did you mean gru"),
        (["missing.safetensors"], "no such file"),
        (["gru", " "], "no tokens"),
        (["gru", "a " * 3000], "at most 2,000 tokens"),
        (["gru", "-o", "graph.jpg"], ".svg, .png"),
        (["gru", "-o", "taken.svg"], "--force"),
        (["gru", "--open", "lstm"], "no fused op 'lstm'"),
        (["gru", "--depth", "-1"], "--depth must be at least 0"),
        (["gru", "--order", "3"], "no option --order"),
    ],
)
def test_mistakes_get_a_message_and_no_file(words, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.svg").write_text("mine")
    assert main(["graph", *words]) != 0
    assert message in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("taken.svg", "mine")]
