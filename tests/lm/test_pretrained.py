"""--init, --embeddings and --freeze."""

import gzip
import zipfile
from pathlib import Path

import numpy as np
import pytest

import lm
from lm.cli import main
from lm.loading.vectors import read_vectors
from lm.text import Vocabulary, unpacking
from lm.training import Interrupted
from tests.lm.test_training import LINES, TINY, assert_same_weights, stopping

OTHER = [" ".join("abcdef"[i % 5 :] * (1 + i % 7)) for i in range(35)]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other").write_text("\n".join(OTHER))


@pytest.fixture
def first():
    return lm.train("gru", LINES, steps=3, dropout=0.1, output="first", **TINY)


@pytest.mark.parametrize("name", ["loglinear", "bengio", "cnn", "lstm", "birnn", "transformer"])
def test_fine_tuning_starts_from_the_model_and_leaves_it_alone(name):
    sizes = {} if name == "loglinear" else TINY
    first = lm.train(name, LINES, steps=2, unit="stream", **sizes)
    before = first.weights_checksum()
    tuned = lm.train(name, OTHER[:30], valid=OTHER[30:], init=first, steps=6, lr=0.03)
    assert (tuned.options, tuned.unit, tuned.vocabulary) == (
        first.options,
        "stream",
        first.vocabulary,
    )
    start, loss = tuned.history[0], first.evaluate(OTHER[30:]).loss
    assert start["step"] == 0 and start["valid_loss"] == pytest.approx(loss, abs=1e-5)
    assert tuned.record["valid"]["loss"] < loss and first.weights_checksum() == before


def test_the_rate_is_lower_than_from_scratch(first):
    tuned, fresh = (lm.train("gru", OTHER, steps=1, init=m, **TINY) for m in ("first", None))
    assert tuned.record["options"]["lr"] == pytest.approx(
        fresh.record["options"]["lr"] / 3, rel=0.05
    )


def test_a_run_that_only_does_harm_keeps_the_first_weights(first, caplog):
    tuned = lm.train("gru", ["a a a a"] * 9, valid=["b c d e f"], init="first", steps=6, lr=0.05)
    assert_same_weights(tuned, first)
    assert "no step improved" in caplog.text


def test_both_texts_count_as_training_data(first, caplog):
    lm.train("gru", OTHER, valid=LINES, init="first", steps=6, output="tuned")
    tuned = lm.load("tuned")
    assert tuned.evaluate(LINES).training_data and tuned.evaluate(OTHER).training_data
    assert not tuned.evaluate(["f e d c b a f e d"]).training_data
    assert tuned.record["valid"]["training_data"] and "already learnt" in caplog.text
    assert not np.allclose(tuned.M.numpy(), first.M.numpy())
    pytest.importorskip("optuna")
    with pytest.raises(lm.UserError, match="is training data"):
        lm.tune("gru", OTHER, valid=LINES, init="first")


def test_a_search_keeps_the_models_shape(first):
    pytest.importorskip("optuna")
    best = lm.tune("gru", OTHER, holdout=0.2, init=first, steps=2, trials=2)
    assert set(best.trials[1]["options"]) == {"lr", "weight_decay", "dropout"}
    assert np.isfinite(best.trials[1]["loss"])


def test_fine_tuning_resumes_exactly(first):
    options = {"init": "first", "freeze": "M", "steps": 12, "holdout": 0.2, "dropout": 0.3}
    whole = lm.train("gru", OTHER, **options)
    options |= {"output": "m", "resume": True}
    with pytest.raises(Interrupted):
        lm.train("gru", OTHER, trainer=stopping(7), **options)
    with pytest.raises(lm.UserError, match="it had --freeze M, and now has no --freeze"):
        lm.train("gru", OTHER, **options | {"freeze": None})
    resumed = lm.train("gru", OTHER, **options)
    assert_same_weights(whole, resumed)
    assert resumed.evaluate(LINES).training_data and resumed.options.dropout == 0.3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("gru --dim 8", "first has --dim 4, so it cannot be given --dim 8"),
        ("gru --no-tie", "first has --tie"),
        ("lstm", "use `lm train gru`"),
        ("ngram", "is counted"),
        ("gru --tokens char", "--tokens char"),
        ("gru --min-count 3", "--min-count has no use"),
        ("gru --vocab words", "keeps its own vocabulary"),
        ("gru --embeddings words", "has embeddings of its own"),
        ("gru -o first --force", "is an input"),
        ("gru -o first --resume", "is an input"),
        ("gru --freeze embeddings", "The embeddings are M"),
        ("gru --freeze rn", "Did you mean rnn?"),
        ("gru --freeze M,b --freeze rnn --freeze W_*", "leaves nothing to train"),
    ],
)
def test_conflicts_are_refused(first, flags, message, capsys):
    Path("words").write_text("a\nb\n")
    name, *rest = flags.split()
    assert main(["train", name, "other", "--init", "first", *rest]) == 1
    assert message in capsys.readouterr().err
    assert_same_weights(lm.load("first"), first)


def test_only_frozen_blocks_stay_even_under_weight_decay():
    first = lm.train("gru", LINES, steps=1, layers=2, **TINY)
    tuned = lm.train("gru", OTHER, init=first, steps=2, freeze=["M", "rnn.layers.0"], hidden=(5, 5))
    same = {k for k, array in first.arrays().items() if (array == tuned.arrays()[k]).all()}
    assert same == {"M", "rnn.layers.0.W", "rnn.layers.0.U", "rnn.layers.0.b"}
    assert all(p.requires_grad for p in tuned.parameters())


def test_learned_positions_are_all_trained():
    options = {"unit": "stream", "positions": "learned", "span": 40, "dim": 4, "weight_decay": 0}
    one, two = (lm.train("transformer", LINES, steps=2, lr=lr, **options) for lr in (1e-9, 0.01))
    assert (abs(one.P.numpy() - two.P.numpy()).max(axis=1) > 1e-3).all()
    with pytest.raises(lm.UserError, match="would never be trained"):
        lm.train("transformer", LINES, length=8, **options)


# Word vectors

VOCABULARY = Vocabulary(["a", "B", "c", "7", ".", "é", "absent"])
GLOVE = "7 1 2\nA 9 9\na b 9 9\na 66 9 9\n. . . 9 9\na 3 4\nb 5 6e-1\n"
GLOVE += ". -7 8\nz\xa0a 9 9\né 0 1\na 9 9\n"
EXPECTED = {"7": [1, 2], "a": [3, 4], "B": [5, 0.6], ".": [-7, 8], "é": [0, 1]}


def assert_reads(path, dim=None):
    vectors = read_vectors(path, VOCABULARY, dim)
    found = {VOCABULARY.tokens[i]: pytest.approx(vector.tolist()) for i, vector in vectors.items()}
    assert found == EXPECTED


@pytest.mark.parametrize(
    "data",
    [
        GLOVE.encode(),
        ("11 2\n" + GLOVE.replace("\n", " \n")).encode(),
        ("\ufeff11 2\r\n\r\n" + GLOVE.replace("\n", "\r\n")).encode(),
        GLOVE.replace(" ", "\t").replace("é", "e\u0301").encode(),
        gzip.compress(GLOVE.encode()),
    ],
    ids=["glove", "word2vec", "windows", "tabs", "gzip"],
)
def test_vectors_as_people_have_them(data, monkeypatch):
    monkeypatch.setattr(unpacking, "MAX_BYTES", 10)  # which is a limit for texts alone
    Path("v").write_bytes(data)
    assert_reads("v")


def test_an_archive_of_several_sizes_needs_dim():
    with zipfile.ZipFile("v.zip", "w") as archive:
        for name, text in {"README": "Some word vectors", "1d": "a 0.5", "2d": GLOVE}.items():
            archive.writestr(name, text)
    assert_reads("v.zip", dim=2)
    with pytest.raises(lm.UserError, match=r"several sizes \(1, 2\)"):
        read_vectors("v.zip", VOCABULARY)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x 1 2\ny 1 2\na 1\n", "line 3 ends in 1 numbers, and the other lines in 2"),
        (b"x 1 2\ny 1 2\na 0.1 0.2 0.3\n", "line 3 ends in 3 numbers"),
        (b"a nan 2\n", "not finite"),
        (b"x 1 2\n", "for none of the text's word tokens"),
        (b"a,1,2\n", "holds no vectors"),
        (b"", "holds no vectors"),
        (b"1 2\na " + np.float32([0.3, 1]).tobytes(), "binary format"),
    ],
)
def test_bad_vectors_are_refused(data, message):
    Path("v").write_bytes(data)
    with pytest.raises(lm.UserError, match=message):
        read_vectors("v", VOCABULARY)


def test_embeddings_start_from_the_file(capsys):
    Path("v").write_text("a 0.5 -1 2\nb 1 0.25 -2\n")
    command = ["train", "gru", "other", "--embeddings", "v", "--steps", "2"]
    assert main([*command, "--freeze", "M", "-o", "m"]) == 0
    assert "vectors for 2 of 8 types" in capsys.readouterr().err
    model = lm.load("m")
    rows = model.embeddings()[model.vocabulary.encode("a b c d")]
    assert rows[:2].tolist() == [[0.5, -1, 2], [1, 0.25, -2]] and (rows[2] != rows[3]).all()
    for flags, message in [
        ("--dim 4", "have 3 numbers, and --dim is 4"),
        ("-o v --force", "input"),
    ]:
        assert main([*command, *flags.split()]) == 1 and message in capsys.readouterr().err
    with pytest.raises(lm.UserError, match="has no embeddings"):
        lm.train("loglinear", OTHER, embeddings="v")
