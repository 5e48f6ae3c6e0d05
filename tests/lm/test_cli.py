"""The commands, used as a student would use them."""

import contextlib
import io
import json
import math
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import lm
import minigrad as mg
from lm.cli import COMMANDS, main
from tests.lm import markov
from tests.lm.counted import zipf_lines

ODD = "[red] \x1b[2J =1+1 $x^$ 猫"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli")
    with contextlib.chdir(path):
        Path("$x^$ 猫.txt").write_text("\n".join([ODD] * 3 + zipf_lines(200, types=9)), "utf-8")
        Path("test.txt").write_text("\n".join([*zipf_lines(20, seed=1, types=9), "w1 zebra"]))
        Path("counts.csv").write_text(",a,b\na,5,8\nb,1,0\n")
        lm.train("ngram", "$x^$ 猫.txt").save("kn")
        lm.train("ngram", ["w0 w1"], smoothing="none").save("bare")
        for name in ("gru", "birnn"):
            lm.train(name, "$x^$ 猫.txt", dim=4, hidden=4, steps=3, progress=False).save(name)
    return path


@pytest.fixture
def run(folder, capsys, monkeypatch):
    """Run a command line, check its exit status, and give what it printed."""
    monkeypatch.chdir(folder)

    def run(line, status=0):
        capsys.readouterr()
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    return run


@pytest.fixture
def report(run):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return lambda line: json.loads(run(line + " --json").out, parse_constant=refuse)


def test_help_lists_every_command_and_loads_no_numpy():
    code = "import sys, lm.cli; lm.cli.main(['--help']); sys.exit('numpy' in sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert all(f"  {name} ".encode() in printed for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help_and_is_in_the_manual(run, name):
    assert run(f"{name} --help").out.startswith(f"usage: lm {name}")
    manual = (Path(__file__).parents[2] / "docs" / "commands.md").read_text("utf-8")
    assert f"`lm {name}" in manual


def test_models(run, report):
    families = {family["name"]: family for family in report("models")}
    assert list(families) == list(lm.MODELS) and "order" not in families["gru"]["options"]
    assert all(family.equation in run("models").out for family in lm.MODELS.values())
    assert "--smoothing" in run("models ngram").out


@pytest.mark.parametrize("name", ["kn", "gru", "birnn"])
def test_eval_agrees_with_python(run, report, name):
    result = lm.load(name).evaluate("test.txt")
    assert report(f"eval {name} test.txt").items() > result.to_dict().items()
    printed = run(f"eval {name} test.txt").out
    assert printed.startswith("pseudo-perplexity" if name == "birnn" else "perplexity")
    assert f"{result.loss:.4f} nats" in printed and "word tokens" in printed


def test_an_infinite_perplexity_is_valid_json_and_names_its_cause(run, report):
    assert float(report("eval bare test.txt")["perplexity"]) == math.inf
    assert "probability zero, first on line 1: <s>" in run("eval bare test.txt").err
    assert report("score bare w1")["tokens"][0]["surprisal"] == "inf"
    assert "inf" in run("score bare w1").out


def test_score_reads_standard_input_however_it_was_saved(run, report, monkeypatch):
    expected = [report("score kn 'w0 w1'"), report("score kn 猫")]
    data = "\ufeffw0 w1\r\n\r\n猫".encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data), "cp1252"))
    assert report("score kn -") == expected
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("café".encode("latin-1"))))
    assert "--encoding" in run("score kn -", status=1).err
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    assert "empty" in run("score kn -", status=1).err


def test_score_shades_tokens_by_surprisal_in_a_terminal(run, monkeypatch):
    assert "\x1b" not in run("score bare 'w0 w0'").out
    for name, value in {"FORCE_COLOR": "1", "COLORTERM": "truecolor", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)
    certain, impossible = run("score bare 'w0 w0'").out.split()[:2]
    assert "255;255;229mw0" in certain and "236;112;20mw0" in impossible
    assert "[red]" in run("score kn '[red] \x1b[2J'").out.splitlines()[0]
    assert "\x1b[2J" not in run("score kn '[red] \x1b[2J'").out


def test_a_probability_too_small_for_a_float_is_still_shown(run):
    sentence = "w8 " * 400
    exponent = math.floor(lm.load("kn").score(sentence).log_prob / math.log(10))
    assert exponent < -330 and f"e{exponent} " in run(f"score kn '{sentence}'").out


def test_exact_fractions(run, report):
    assert report("score counts.csv 'a a b a' --exact")["exact"] == "40/169"
    assert report("predict counts.csv a --exact")["predictions"][1]["exact"] == "5/13"
    assert "8/13" in run("predict counts.csv a --exact").out
    assert "8/13" in run("score counts.csv 'a b' --exact").out


def test_predict(report):
    predicted = report("predict birnn 'w0 ___ zebra' --top 3")
    found = [(row["token"], row["probability"]) for row in predicted["predictions"]]
    assert found == lm.load("birnn").predict("w0 ___ zebra", top=3)
    assert predicted["unknown"] == ["zebra"]


def test_sample_agrees_with_python(run, report):
    samples = lm.load("gru").generate("w1 zebra", count=2, seed=3, top_k=4)
    line = "sample gru --prefix 'w1 zebra' --count 2 --seed 3 --top-k 4"
    assert report(line)["samples"] == samples
    assert run(line).out.splitlines() == samples and "'zebra'" in run(line).err
    assert run("sample counts.csv --prefix b --length 3 --beam 2").out == "b a b a\n"
    found = report("sample counts.csv --prefix b --length 3 --beam 2")
    assert found["log_probs"] == pytest.approx([math.log(8 / 13)])


@pytest.mark.parametrize(
    "line",
    [
        f"score kn '{ODD}'",
        "predict kn --top 99",
        "sample kn --prefix [red] --temperature 0",
        "neighbours gru w0 --top 99",
    ],
)
def test_odd_tokens_stay_text(run, line):
    printed = run(line).out
    assert "\x1b" not in printed
    assert all(token in printed for token in ["[red]", r"\x1b[2J", "=1+1", "$x^$", "猫"])


def test_info(run, report):
    info = report("info gru")
    assert info["blocks"]["M"]["shape"] == [info["vocabulary"], 4]
    counted = sum(math.prod(p.shape) for p in lm.load("gru").parameters())
    assert sum(block["parameters"] for block in info["blocks"].values()) == counted
    assert info["history"][-1]["step"] == 3
    assert "--dim 4" in run("info gru").out and "2-grams" in run("info kn").out


def test_the_plot_shows_the_history_and_replaces_nothing(run, report):
    model = lm.load("gru")
    (axes,) = lm.training_curves(model).axes
    validated = [entry["valid_loss"] for entry in model.history if entry["valid_loss"]]
    assert list(axes.lines[1].get_ydata()) == validated
    assert report("info gru --plot")["plot"] == "gru.png"
    assert Path("gru.png").read_bytes().startswith(b"\x89PNG")
    assert report("info --plot gru")["plot"] == "gru-2.png"
    assert "--force" in run("info gru --plot gru.png", status=1).err


def test_mix_and_compare(run, report):
    mixed = report("mix kn gru --valid test.txt")
    assert mixed["file"] == "mixture.safetensors" and sum(mixed["weights"]) == pytest.approx(1)
    assert "mixture-2.safetensors" in run("mix kn gru --weights 1 1").out
    assert "ngram,gru" in run("info mixture.safetensors").out
    best = report("compare gru kn mixture.safetensors --on test.txt")["models"][0]
    assert best["results"][0]["loss"] == pytest.approx(mixed["valid"]["loss"], rel=1e-5)
    assert "(pseudo)" in run("compare kn birnn --on test.txt").out
    assert run("compare kn gru --on test.txt --format markdown").out.startswith("| rank")
    assert run("compare kn gru --on test.txt --format latex").out.startswith(r"\begin{tabular}")


def test_a_users_class(run, report):
    model = markov.random_markov(0)
    model.save("own")
    named = shlex.quote(f"{markov.__file__}:Markov")
    assert report(f"score own 'a b' --model {named}")["log_prob"] == model.score("a b").log_prob
    Path("broken.py").write_text("\n1 / 0\n")
    assert "broken.py, line 2: Zero" in run("info own --model broken.py:Markov", status=1).err


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("smaple kn", 2, "Did you mean sample?"),
        ("eval kn", 2, "required: TEXT"),
        ("sample kn --tempreature 1", 2, "Did you mean --temperature?"),
        ("score kn I love food", 2, "quotes"),
        ("eval missing test.txt", 1, "no such file"),
        ("eval test.txt kn", 1, "test.txt is not a model"),
        ("eval . test.txt", 1, "not a file"),
        ("eval kn missing.txt", 1, "missing.txt is neither"),
        ("eval kn kn", 1, "binary"),
        ("sample kn --temperature -1", 1, "--temperature must be at least 0"),
        ("sample kn --length ten", 1, "--length must be a whole number"),
        ("sample birnn", 1, "cloze"),
        ("predict bare w1 --top 0", 1, "--top must be at least 1"),
        ("score gru w0 --exact", 1, "--exact needs"),
        ("score kn ''", 1, "nothing to predict"),
        ("neighbours gru w00", 1, "Did you mean w0?"),
        ("neighbours kn w0", 1, "no embeddings"),
        ("info kn --plot", 1, "no training history"),
        ("info gru --plot curves.doc", 1, ".png, .svg, .pdf"),
        ("info gru --plot gru --force", 1, "is an input"),
        ("models grue", 1, "Did you mean gru?"),
        ("compare kn bare --on test.txt --by perplexity", 1, "lm vocab"),
        ("mix kn gru", 1, "needs --valid"),
        ("mix kn gru --valid test.txt -o test.txt --force", 1, "is an input"),
        ("mix kn gru --valid test.txt -o bare", 1, "already exists"),
    ],
)
def test_a_mistake_gets_one_message(run, line, status, message):
    printed = run(line, status)
    assert printed.out == "" and message in printed.err.splitlines()[-1]
    assert printed.err.count("lm: ") == 1


@pytest.mark.parametrize(
    ("trouble", "status", "message"),
    [
        (RuntimeError("no GPU was found"), 1, "no GPU was found"),
        (MemoryError("cannot allocate 9 GiB"), 1, "out of memory. cannot allocate 9 GiB"),
        (PermissionError(13, "Permission denied", "kn"), 1, "kn: Permission denied"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_trouble_from_outside_gets_a_message(run, monkeypatch, trouble, status, message):
    def fail(device):
        raise trouble

    with monkeypatch.context() as patch:
        patch.setattr(mg, "set_device", fail)
        assert message in run("eval kn test.txt --device cuda", status).err


def test_a_closed_pipe_ends_the_sample_quietly(folder):
    command = [sys.executable, "-m", "lm", "sample", "kn", "--prefix", "猫", "--count", "10000000"]
    narrow = os.environ | {"PYTHONIOENCODING": "cp1252"}  # what a pipe gets on Windows
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=folder, env=narrow, **pipes) as process:
        assert process.stdout.readline().decode().startswith("猫")
        process.stdout.close()
        assert process.stderr.read() == b""
