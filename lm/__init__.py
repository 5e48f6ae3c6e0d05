"""A zoo of language models, from counted bigrams to transformers, behind one interface.

    model = lm.train("gru", "shakespeare", minutes=2)
    model.generate("ROMEO:", top_p=0.9, seed=1)

The public names are listed in lm/api.py. They load on first use, so `lm --help` needs no NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lm.api import *  # noqa: F403


def __getattr__(name: str) -> Any:
    if name not in __dir__():
        raise AttributeError(f"module 'lm' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    api = vars(importlib.import_module("lm.api"))
    public = {name: value for name, value in api.items() if not name.startswith("_")}
    globals().update(public, __all__=list(public))
    return list(globals())
