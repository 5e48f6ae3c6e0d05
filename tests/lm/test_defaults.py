"""The settings that a run gets where the user gives none."""

import functools

import numpy as np
import pytest

import lm
from lm.text import TextOptions, load_dataset
from lm.training.plan import Pretrained, make_plan

LARGE, SMALL = 400_000, 40_000


@functools.cache
def dataset(size, tokens):
    words = np.random.default_rng(0).choice(list("abcdefgh"), (size // 20, 19))
    return load_dataset([" ".join(line) for line in words], TextOptions(tokens=tokens))


def settings(model, size=LARGE, tokens="word", **given):
    given |= {"holdout": 0}
    plan = make_plan(lm.MODELS[model], dataset(size, tokens), given, None, Pretrained())
    return vars(plan.options) | vars(plan.training)


@pytest.mark.parametrize(
    ("model", "size", "wider"),
    [("gru", LARGE, True), ("lstm", LARGE, True), ("rnn", LARGE, False), ("lstm", SMALL, False)],
)
def test_only_a_gated_cell_with_much_text_is_wider_than_its_embeddings(model, size, wider):
    chosen = settings(model, size)
    assert chosen["tie"]
    assert chosen["hidden"] == ((2 if wider else 1) * chosen["dim"],)


@pytest.mark.parametrize("model", ["gru", "lstm", "feedforward"])
def test_naming_the_default_sizes_changes_nothing(model):
    chosen = settings(model, epochs=12)
    assert settings(model, epochs=12, dim=chosen["dim"], hidden=chosen["hidden"]) == chosen


def test_only_a_narrow_model_gets_a_higher_rate_and_less_dropout():
    usual = settings("gru", epochs=12)
    square, narrow = (settings("gru", epochs=12, dim=d, hidden=d) for d in (256, 64))
    assert (square["lr"], square["dropout"]) == (usual["lr"], usual["dropout"])
    assert narrow["lr"] > 2 * usual["lr"] and narrow["dropout"] < usual["dropout"] / 2


@pytest.mark.parametrize("given", [{"steps": 20_000}, {"steps": 90_000, "lr": 0.002}])
def test_a_long_run_on_words_decays_its_weights_no_more_in_all(given):
    chosen = settings("lstm", **given)
    assert chosen["lr"] * chosen["weight_decay"] * chosen["steps"] == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize(
    ("model", "given", "decay"),
    [
        ("lstm", {"steps": 2000}, 0.1),
        ("lstm", {"steps": 90_000, "weight_decay": 0.3}, 0.3),
        ("lstm", {"steps": 90_000, "optimizer": "sgd"}, 0),
        ("lstm", {"steps": 90_000, "tokens": "char"}, 0.2),
        ("feedforward", {"steps": 90_000}, 0.1),
    ],
)
def test_other_runs_keep_their_weight_decay(model, given, decay):
    assert settings(model, **given)["weight_decay"] == decay


def test_dropout_grows_with_the_epochs_once_it_is_worth_its_time():
    rates = [settings("gru", tokens="char", epochs=epochs)["dropout"] for epochs in (1, 3, 9, 11)]
    assert rates == [0, 0, 0.04, 0.05]
