"""The tutorial's notebook, and what results look like in a kernel that has had no set-up."""

import base64
import copy
import importlib.util
import json
import os
import pickle
import re
import sys
from pathlib import Path

import pytest

import lm

ROOT = Path(__file__).parent.parent
NOTEBOOK = ROOT / "docs" / "tutorial.ipynb"
ODD = "<b> $x$ & \x1b[2J"

# For each cell, the richest form that its value must have, and something in that.
CELLS = {
    "gru.evaluate(['The value'])": ("text/plain", "perplexity"),
    "gru.score('The value')": ("text/html", "background"),
    "gru.predict('The valu')": ("text/html", "probability"),
    "gru.neighbours('a')": ("text/html", "similarity"),
    "gru.beam_search('The ', length=3)": ("text/html", "log_prob"),
    "lm.compare([gru], [['The value']])": ("text/html", "<table>"),
    "lm.audit(gru)": ("text/plain", "passed"),
    "lm.demo('gru')": ("text/html", "<table>"),
    "lm.demo('activations')": ("text/html", "<img"),
    "lm.demo('activations').figure()": ("image/png", "iVBOR"),
    "lm.training_curves(gru)": ("image/png", "iVBOR"),
    "mg.explain(x * x)": ("text/markdown", "partial"),
    "mg.optim.Adam(model.parameters())": ("text/plain", "lr"),
}


def test_the_notebook_is_the_page():
    """If this fails, run `make notebook`."""
    forms = {"code": "```python\n{}\n```", "markdown": "{}"}
    cells = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]
    cells = [forms[cell["cell_type"]].format("".join(cell["source"])) for cell in cells]
    assert "\n\n".join(cells) + "\n" == NOTEBOOK.with_suffix(".md").read_text("utf-8")


@pytest.mark.heavy
def test_the_tutorial_and_every_result_display_in_a_fresh_kernel(tmp_path, monkeypatch):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    pytest.importorskip("ipykernel")
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))  # so none of the user's own set-up runs
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    tutorial = [cell for cell in notebook.cells if cell.cell_type == "code"]
    extra = [nbformat.v4.new_code_cell(source) for source in CELLS]
    search = "lm.tune('ngram', ['a b', 'b a c'], valid=['a c'], trials=2, smoothing='witten-bell')"
    tuning = [nbformat.v4.new_code_cell(search)] if importlib.util.find_spec("optuna") else []
    notebook.cells += extra + tuning
    client = nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}})
    client.create_kernel_manager().kernel_spec.argv[0] = sys.executable
    client.execute()

    outputs = [output for cell in tutorial + extra for output in cell.outputs]
    assert [output.text for output in outputs if output.get("name") == "stderr"] == []
    assert any("image/svg+xml" in output.get("data", {}) for output in outputs)
    bar, picture = (output.data for output in tutorial[-1].outputs)
    assert re.search(r"<progress.*100%.*step 200  loss .* valid", bar["text/html"])
    assert base64.b64decode(picture["image/png"]).startswith(b"\x89PNG")
    for cell, (form, part) in zip(extra, CELLS.values(), strict=True):
        (output,) = cell.outputs
        assert part in output.data[form], cell.source
    for bar, table in (cell.outputs for cell in tuning):
        assert "100%" in bar.data["text/html"] and "<table>" in table.data["text/html"]


@pytest.fixture(scope="module")
def model():
    return lm.train("ngram", [ODD] * 2, progress=False)


def test_tokens_stay_text_in_html(model):
    comparison = lm.compare({ODD: model}, [[ODD]])
    for result in (model.score(ODD), model.predict(), model.beam_search(), comparison):
        page = result._repr_html_()
        assert "&lt;b&gt;" in page and "<b>" not in page and "\x1b" not in page
        assert "$" not in re.sub(r'(?s)<div class="[^"]*mathjax_ignore".*?</div>', "", page)


def test_a_table_of_predictions_is_still_a_list(model):
    found = model.predict(top=2)
    assert found == list(found) == pickle.loads(pickle.dumps(found)) == copy.deepcopy(found)
    assert json.loads(json.dumps(found))[0] == ["<b>", model.prob("<b>")]


def test_a_prompt_shows_tables_and_not_fields(model):
    assert repr(model.score("$x$")).splitlines()[2].split()[0] == "$x$"
    assert "candidate" in repr(lm.demo("gru")) and "Demo(" not in repr(lm.demo("gru"))


def test_a_search_shows_its_best_trials_first():
    pytest.importorskip("optuna")
    lines = [f"{i % 7} {i % 5} {i % 3}" for i in range(105)]
    tuned = lm.tune("ngram", lines[:80], valid=lines[80:], trials=3)
    assert repr(tuned).splitlines()[2].endswith(f"{tuned.loss:.4f}")
    assert tuned._repr_html_().count("<tr>") == 4
