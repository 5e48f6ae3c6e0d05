"""One declaration gives the keyword, its check, the flag and the saved setting."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

from lm.cli.parser import Parser
from lm.errors import UserError
from lm.options import BaseOptions, option, split_options


@dataclass(frozen=True)
class Shape(BaseOptions):
    dim: int = option(8, "size of an embedding", minimum=1)
    hidden: tuple[int, ...] = option((4,), "units", minimum=1)
    pools: tuple[str, ...] = option(("max",), "pooling", choices=["max", "mean"])
    drop_rate: float | None = option(None, "10% is usual", below=1)
    bias: bool = option(True, "add a bias")
    hook: Callable | None = None


@dataclass(frozen=True)
class Wide(Shape):
    dim: int = 100


def parser(*words):
    made = Parser("try", "", words)
    made.add_argument("model")
    made.add_argument("text", nargs="?")
    made.add_options(Wide)
    return made


def test_values_take_their_declared_types_and_survive_saving():
    shape = Shape(dim=np.int64(3), hidden=5, drop_rate=0, hook=print)
    saved = {"dim": 3, "hidden": [5], "pools": ["max"], "drop_rate": 0.0, "bias": True}
    assert shape.to_dict() == saved and type(shape.dim) is int
    assert Shape(**saved) == shape.replace(hook=None)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"dim": 0}, "--dim must be at least 1, not 0"),
        ({"dim": 2.5}, "--dim must be a whole number"),
        ({"dim": True}, "--dim must be a whole number"),
        ({"dim": None}, "--dim must be a whole number"),
        ({"hidden": [3, 0]}, "--hidden must be at least 1"),
        ({"hidden": ""}, "--hidden needs at least one value"),
        ({"pools": "min"}, "--pools must be one of max, mean"),
        ({"drop_rate": 1}, "--drop-rate must be below 1"),
        ({"bias": "no"}, "--bias must be True or False"),
        ({"hiden": 3}, "wide has no option --hiden. Did you mean --hidden?"),
    ],
)
def test_bad_values_name_their_flag(keywords, message):
    with pytest.raises(UserError, match=message):
        split_options(keywords, Wide, owner="wide")


def test_a_subclass_changes_a_default_and_keeps_the_help():
    text = " ".join(parser().format_help().split())
    assert "size of an embedding (default: 100)" in text and "10% is usual" in text
    assert "--hook" not in text


@pytest.mark.parametrize(
    "words",
    [
        "cnn a.txt --hidden 3,2 --pools max,mean --no-bias",
        "cnn --hidden 3 2 --no-bias --pools max mean a.txt",
        "--pools max mean cnn --no-bias --hidden 3 2 a.txt",
    ],
)
def test_flags_give_the_same_options_as_keywords(words):
    args = parser(*words.split()).parse()
    assert (args.model, args.text, set(args.options)) == (
        "cnn",
        "a.txt",
        {"hidden", "pools", "bias"},
    )
    assert Wide(**args.options) == Wide(hidden=(3, 2), pools=("max", "mean"), bias=False)
