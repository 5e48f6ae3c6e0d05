"""A perplexity is refused, withheld or marked where it would not mean what it seems to."""

import itertools
import json
import os
import random
from pathlib import Path

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.cli import main
from lm.text import UNKNOWN, load_dataset, load_text
from lm.training import Batches, Trainer
from tests.lm.counted import zipf_lines
from tests.lm.markov import markov

TRAIN, FRESH = zipf_lines(600), zipf_lines(60, seed=1)
TINY = {"dim": 4, "steps": 3}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("train.txt").write_text("\n".join(TRAIN))
    Path("fresh.txt").write_text("\n".join(FRESH))


def run(capsys, line, status=0):
    capsys.readouterr()
    assert main(line.split()) == status
    return "".join(capsys.readouterr())


def chinese(lines, length):
    rng = random.Random(0)
    return ["".join(rng.choices("天地玄黄宇宙洪荒日月盈昃，。", k=length)) for _ in range(lines)]


@pytest.mark.parametrize(
    "text",
    [
        chinese(600, 30) + ["完"] * 2,
        chinese(20, 12),
        chinese(100, 400) + TRAIN,
        [f"name{i}" for i in range(600)] + ["ann"] * 2,
    ],
    ids=["a book", "a poem", "a book with a licence in words", "a list of names"],
)
@pytest.mark.parametrize("keywords", [{}, {"output": "m", "resume": True}])
def test_a_text_that_words_do_not_suit_is_refused(text, keywords):
    with pytest.raises(lm.UserError, match="--tokens char"):
        lm.train("gru", text, **keywords)
    assert UNKNOWN not in lm.train("ngram", text, tokens="char").vocabulary.encode(text[0])
    assert text[0] in lm.train("ngram", text, min_count=1).vocabulary


def test_chinese_with_spaces_between_its_words_is_read_as_words():
    assert "北京" in load_dataset(["我 爱 北京 天安门"]).vocabulary


def test_every_byte_is_a_token():
    model = lm.train("ngram", ["only letters"], tokens="byte")
    assert len(model.vocabulary) == 256 + 1  # the line break is the end; <unk> is the one more
    ids = model.vocabulary.encode("é42\0")
    assert len(set(ids)) == 5 and model.vocabulary.decode(ids) == "é42\0"
    assert lm.compare([model, lm.train("ngram", ["другой"], tokens="byte")], [["é"]]).entries


@pytest.mark.parametrize(
    ("options", "order"),
    [
        ({}, 3),
        ({"tokens": "char"}, 6),
        ({"tokens": "byte", "smoothing": "interpolation"}, 6),
        ({"tokens": "char", "order": 2}, 2),
        ({"tokens": "char", "smoothing": "add-k"}, 3),
        ({"tokens": "char", "smoothing": "interpolation", "weights": [0.2, 0.3, 0.5]}, 3),
    ],
)
def test_the_default_order_suits_the_tokens(options, order):
    assert lm.train("ngram", TRAIN, **options).options.order == order


def test_training_data_ranks_nothing():
    bare, smooth = (lm.train("ngram", TRAIN, smoothing=s) for s in ("none", "kneser-ney"))
    models = {"smooth": smooth, "bare": bare}
    alone, both = lm.compare(models, [TRAIN]), lm.compare(models, [TRAIN, FRESH])
    assert [(m["name"], m["rank"]) for m in alone.to_dict()["models"]] == [
        ("smooth", None),
        ("bare", None),
    ]
    assert str(alone).count("(training data)") == str(both).count("(training data)") == 2
    assert both.entries[0].loss == smooth.evaluate(FRESH).loss


def test_every_command_marks_training_data(capsys):
    mark = "train.txt (training data)"
    assert mark in run(capsys, "train ngram train.txt --valid train.txt -o a")
    assert mark in run(capsys, "train rnn train.txt --valid train.txt --steps 1 -o b")
    for line in ["info a", "eval b train.txt", "mix a b --weights 1,1 --valid train.txt"]:
        assert mark in run(capsys, line)
    assert mark in run(capsys, "eval mixture.safetensors train.txt")
    assert "training data" not in run(capsys, "eval mixture.safetensors fresh.txt")
    assert json.loads(run(capsys, "eval a train.txt --json"))["training_data"] is True


def test_options_are_not_tuned_on_training_data():
    pytest.importorskip("optuna")
    with pytest.raises(lm.UserError, match="is training data"):
        lm.tune("ngram", TRAIN, valid=TRAIN[::10])


class Peeking(lm.SequenceModel):
    """Its logits favour the next input, which is its target."""

    def build(self):
        self.gain = mg.nn.Parameter(mg.ones(1))

    def forward(self, ids, state=None):
        return self.gain * mg.tensor(np.eye(self.V, dtype=np.float32)[np.roll(ids, -1, 1)]), None


def test_a_class_that_sees_its_target_gets_no_perplexity(capsys):
    name = f"{os.path.relpath(__file__)}:Peeking"
    report = run(capsys, f"train {name} train.txt --steps 2 -o m")
    assert "no prediction sees its target" in report and lm.load("m", name).record["valid"] is None
    lm.train("ngram", TRAIN, output="kn")
    for line in ["eval m fresh.txt", "score m w1", "compare kn m --on fresh.txt"]:
        assert "sees its target" in run(capsys, f"{line} --model {name}", status=1)
    assert "sees its target" in run(capsys, f"mix kn m --valid fresh.txt --model {name}", status=1)


def test_nor_does_one_that_sums_to_more_than_one_even_in_a_mixture():
    fair, generous = markov([0.2] * 5), markov([0.9] * 5)
    for model in (generous, lm.mix([fair, generous], weights=[1, 1])):
        with pytest.raises(lm.UserError, match="probabilities sum to 1"):
            lm.compare([fair, model], [["a b"]])


@pytest.mark.parametrize("use", [lambda m: m.evaluate(FRESH), lambda m: m.score("w1 w2")])
def test_the_methods_audit_too_and_again_when_the_weights_change(use, monkeypatch):
    model = Peeking(load_dataset(TRAIN).vocabulary)
    model.load_state_dict({"gain": np.zeros(1, np.float32)})  # it doesn't use what it sees, yet
    assert use(model).perplexity == pytest.approx(model.V, rel=1e-4)
    with monkeypatch.context() as patch:
        patch.setattr(Peeking, "all_log_probs", lambda *_: pytest.fail("it was audited twice"))
        use(model)
    model.load_state_dict({"gain": np.ones(1, np.float32)})
    for _ in range(2):
        with pytest.raises(lm.UserError, match="sees its target"):
            use(model)


def test_the_ids_of_another_vocabulary_are_refused():
    model, other = lm.train("gru", TRAIN, **TINY), load_dataset(FRESH).train
    uses = [model.evaluate, model.loss, model.remember, lambda text: Batches.of(model, text, 2)]
    for use in [*uses, lambda text: lm.audit(model, text)]:
        with pytest.raises(lm.UserError, match="another vocabulary"):
            use(other)
        use(load_text(FRESH, model.vocabulary, model.unit))


@pytest.mark.parametrize("loaded", [False, True])
def test_a_model_that_is_trained_on_keeps_no_old_figure(loaded, capsys):
    model = lm.train("gru", TRAIN, output="m", **TINY)
    model = lm.load("m") if loaded else model
    both = lm.mix([model, lm.train("ngram", TRAIN)], FRESH)
    assert all(lm.load(each.save("same")).record["valid"] for each in (model, both))
    trainer, text = Trainer(model), load_text(FRESH, model.vocabulary, model.unit)
    for batch in itertools.islice(Batches.of(model, text, 2, 4), 2):
        trainer.step(batch)
    for each in (model, both):
        assert "perplexity" not in run(capsys, f"info {each.save('changed')}")
    model.remember(text)
    assert model.evaluate(FRESH).training_data and model.evaluate(TRAIN).training_data


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="names a pipe as a shell does")
def test_models_of_two_units_are_compared_on_a_pipe():
    models = [lm.train("ngram", TRAIN, unit=unit) for unit in ("line", "stream")]
    reader, writer = os.pipe()
    with open(writer, "w") as file:
        file.write("\n".join(FRESH))
    with open(reader):
        piped = lm.compare(models, f"/dev/fd/{reader}").entries
    assert [e.loss for e in piped] == [e.loss for e in lm.compare(models, [FRESH]).entries]
