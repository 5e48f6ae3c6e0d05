"""`lm tune`: what it varies, what it keeps, and that its command gives its score."""

import json
import math
import random
import shlex
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

import lm
from lm.cli import main
from lm.models.base import WindowOptions
from lm.training.tuning import search
from lm.training.tuning.spaces import propose

optuna = pytest.importorskip("optuna")
SMALL = {"dim": 8, "hidden": 8, "steps": 4}


@pytest.fixture(autouse=True)
def texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.txt", "b.txt", "it's $a; b.txt"]):
        rng = random.Random(seed)
        lines = [" ".join(sorted(rng.choices("abcdefgh", k=rng.randint(1, 7)))) for _ in range(90)]
        Path(name).write_text("\n".join(lines))


def run(capsys, *words):
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "flags", ["ngram", "ngram --valid b.txt", "gru --steps 5 --hidden 8,8 --no-tie --lower"]
)
def test_the_command_gives_the_best_score(flags, capsys):
    model, *rest = flags.split()
    best = run(capsys, "tune", model, "it's $a; b.txt", *rest, "--trials", "5")
    assert best["loss"] == min(float(trial["loss"]) for trial in best["trials"])
    again = run(capsys, *shlex.split(best["command"])[1:])
    assert again["valid"]["loss"] == pytest.approx(best["loss"], rel=1e-6)


@pytest.mark.parametrize("name", lm.MODELS)
def test_every_family_can_train_what_is_proposed(name):
    budget = {} if name == "ngram" else {"steps": 1}
    losses = [trial["loss"] for trial in lm.tune(name, "a.txt", trials=3, **budget).trials]
    assert all(map(math.isfinite, losses)) and len(set(losses)) > 1


def test_fixed_options_reach_every_trial(monkeypatch):
    records = []

    def spy(*args, **keywords):
        model = lm.train(*args, **keywords)
        records.append((model.record["options"]["lr"], model.options.dim, args[1].test))
        return model

    monkeypatch.setattr(search, "train", spy)
    lm.tune("rnn", "a.txt", trials=4, lr=0.01, **SMALL)
    assert records == [(0.01, 8, None)] * 4


def test_the_search_finds_what_a_grid_finds():
    def loss(order):
        options = {"order": order, "smoothing": "kneser-ney", "discount": 0.75}
        return lm.train("ngram", "a.txt", valid="b.txt", **options).record["valid"]["loss"]

    best = lm.tune("ngram", "a.txt", valid="b.txt", smoothing="kneser-ney", discount=0.75)
    assert best.loss == min(map(loss, range(2, 7)))


@pytest.mark.parametrize("storage", ["study.journal", "sqlite:///study.db"])
def test_a_search_resumes(storage):
    whole = lm.tune("ngram", "a.txt", trials=9)
    lm.tune("ngram", "a.txt", trials=4, storage=storage)
    assert lm.tune("ngram", "a.txt", trials=9, storage=storage).trials == whole.trials


def test_no_connection_to_a_database_is_left_open():
    lm.tune("ngram", "a.txt", trials=1, storage="sqlite:///closed.db")
    assert not [file for file in psutil.Process().open_files() if "closed.db" in file.path]


@pytest.mark.parametrize("joined", [False, True], ids=["torn", "joined to later records"])
def test_a_search_resumes_after_a_full_disk(joined):
    before = lm.tune("ngram", "a.txt", trials=3, storage="s").trials
    records = Path("s").read_bytes().splitlines(keepends=True)
    Path("s").write_bytes(b"".join([*records, records[-1][:25], *[records[0]] * 2 * joined]))
    for trials in (4, 5):
        after = lm.tune("ngram", "a.txt", trials=trials, storage="s").trials
        assert after[:3] == before and len(after) == trials


def test_a_worker_goes_on_when_another_has_left_half_a_record(monkeypatch):
    def train_and_tear(*args, **keywords):
        with open("s", "ab") as file:
            file.write(b'{"op_code":6,"wor')
        return lm.train(*args, **keywords)

    monkeypatch.setattr(search, "train", train_and_tear)
    assert len(lm.tune("ngram", "a.txt", trials=3, storage="s").trials) == 3


def test_a_killed_worker_costs_only_its_trial(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(search, "_try_one", lambda optuna, study, *_: sys.exit(study.ask()))
        lm.tune("ngram", "a.txt", storage="s")
    best = lm.tune("ngram", "a.txt", trials=3, storage="s")
    assert len(best.trials) == 3 and best.loss <= best.default_loss


def test_workers_share_the_trials():
    def work(_):
        return lm.tune("ngram", "a.txt", trials=10, smoothing="add-k", storage="study.journal")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    trials = work(0).trials
    assert len({str(trial["options"]) for trial in trials}) == len(trials) <= 11


def test_ctrl_c_gives_the_best_so_far(monkeypatch, capsys):
    calls = iter([lm.train])

    def stop(*args, **keywords):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(search, "train", lambda *a, **k: next(calls, stop)(*a, **k))
        assert main(["tune", "ngram", "a.txt", "--trials", "3"]) == 130
    assert "lm train ngram a.txt --holdout 0.1" in capsys.readouterr().out
    trials = run(capsys, "tune", "ngram", "a.txt", "--trials", "3")["trials"]
    assert [trial["number"] for trial in trials] == [0, 2, 3]


class Fragile(lm.WindowModel):
    @dataclass(frozen=True)
    class Options(WindowOptions):
        wild: bool = lm.option(True, "blow up")
        keep: float = lm.option(0.5, "a share", minimum=0, below=1)
        gain: float = lm.option(1.0, "a factor", above=0)

    def build(self):
        self.add_embeddings()
        self.add_output(self.options.dim)

    def forward(self, history):
        return self.output(self.embed(history[:, -1]) * (1e9 if self.options.wild else 1))


def test_own_options_are_searched_and_divergence_is_survived():
    best = lm.tune(Fragile, "a.txt", trials=6, steps=3, dim=8)
    assert best.default_loss == math.inf and best.loss < math.inf
    assert best.options["wild"] is False and best.command is None
    assert 0 <= best.options["keep"] < 1 and 0.25 <= best.options["gain"] <= 4
    with pytest.raises(lm.UserError, match="none of the 2 trials"):
        lm.tune(Fragile, "a.txt", trials=2, steps=3, dim=8, wild=True)


def test_proposals_go_with_what_is_fixed():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    for _ in range(10):
        assert propose(study.ask(), lm.MODELS["transformer"], True, {"heads": 3})["dim"] % 3 == 0
    assert "layers" not in propose(study.ask(), lm.MODELS["gru"], True, {"hidden": [8, 8]})


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("rnn a.txt --storage s", "is for the model ngram, not rnn"),
        ("ngram b.txt --storage s", "another text"),
        ("ngram a.txt --order 2 --storage s", "--order not given, which is now 2"),
        ("ngram a.txt --storage a.txt", "something else than a study"),
        ("ngram a.txt --storage no/s", "no folder"),
        ("ngram a.txt --storage sqlite:///b.txt", "cannot open the database"),
        ("ngram a.txt --trials 0", "--trials must be at least 1"),
        ("gru a.txt --holdout 0", "a text to validate on"),
        ("gru a.txt --order 2", "gru has no option --order"),
    ],
)
def test_refusals(words, message, capsys):
    def state():
        texts = {path: path.read_bytes() for path in Path().glob("*.txt")}
        return texts, lm.tune("ngram", "a.txt", trials=1, storage="s").trials

    before = state()
    assert main(["tune", *words.split()]) == 1
    assert message in capsys.readouterr().err
    assert state() == before


def test_without_optuna(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert main(["tune", "ngram", "a.txt"]) == 1
    assert "minigrad-lm[tune]" in capsys.readouterr().err
