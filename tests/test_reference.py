"""docs/api.md lists every public name, and no name or argument that doesn't exist."""

import ast
import functools
import inspect
import re
from pathlib import Path
from types import ModuleType

import pytest

import lm
import minigrad as mg

PAGE = (Path(__file__).parent.parent / "docs" / "api.md").read_text(encoding="utf-8")
OWNERS = {
    "mg": mg,
    "mg.nn": mg.nn,
    "mg.optim": mg.optim,
    "lm": lm,
    "x": mg.Tensor,
    "module": mg.nn.Module,
    "optimizer": mg.optim.Optimizer,
    "model": lm.LanguageModel,
}


def public_names(owner):
    names = getattr(owner, "__all__", None) or dir(owner)
    return {
        name
        for name in set(names) - {"Any", "TYPE_CHECKING"}
        if not name.startswith("_") and not isinstance(getattr(owner, name), ModuleType)
    }


@pytest.mark.parametrize("prefix", OWNERS)
def test_no_public_name_is_missing(prefix):
    listed = set(re.findall(rf"`{re.escape(prefix)}\.(\w+)", PAGE))
    assert public_names(OWNERS[prefix]) - listed == set()


def test_what_is_listed_exists_with_those_arguments():
    for prefix, path, arguments in re.findall(r"`(mg|lm)\.([\w.]+)(\(.*?\))?`", PAGE):
        found = functools.reduce(getattr, path.split("."), OWNERS[prefix])
        if not arguments:
            continue
        call, real = ast.parse(f"f{arguments}").body[0].value, inspect.signature(found).parameters
        required = [arg.id for arg in call.args if isinstance(arg, ast.Name)]
        assert required == list(real)[: len(required)], path
        for keyword in (keyword for keyword in call.keywords if keyword.arg):
            assert real[keyword.arg].default == ast.literal_eval(keyword.value), path
