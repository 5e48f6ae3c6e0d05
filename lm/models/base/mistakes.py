"""Mistakes in a user's model that would otherwise go unnoticed, or give a puzzling error."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import minigrad as mg
from lm.errors import UserError
from lm.models.base.seeding import fork_rng
from lm.text import BOUNDARY, Text


def construct(family: Any, *arguments: Any) -> Any:
    """`family(vocabulary, unit, options)`, with advice if its __init__ expects something else."""
    advice = (
        f"{family.__name__}.__init__ must take (vocabulary, unit, options) and pass them to "
        "super().__init__. Simpler: leave __init__ out, and make the layers in build(self), "
        "from self.V and self.options"
    )
    model = object.__new__(family)
    try:
        model.__init__(*arguments)
    except Exception as error:
        if isinstance(error, UserError) or "record" in vars(model):  # super().__init__ sets it
            raise
        raise UserError(f"{advice} ({type(error).__name__}: {error})") from error
    if "record" not in vars(model):
        raise UserError(advice)
    return model


def check_logits(model: object, logits: object, shape: tuple[int, ...]) -> None:
    """Too many columns would go unnoticed, and take probability from the real tokens."""
    found = getattr(logits, "shape", None)
    if found != shape:
        raise UserError(
            f"{type(model).__name__}.forward must give logits of shape {shape}, with a column "
            f"for each of the V tokens, but gave {found or type(logits).__name__}"
        )


def check_weights(model: Any) -> None:
    """A weight that is not among `parameters()` would be neither trained nor saved."""
    # This loss uses every weight: it is of a short line, read afresh and then on from a state.
    batch = model.whole(Text(np.array([model.V - 1] * 3 + [BOUNDARY], np.int32), model.unit))
    with fork_rng(0), mg.enable_grad(), mg.unfused():
        first, state = model.batch_loss(batch)
        loss = first + model.batch_loss(batch, state)[0]
    strays = _leaves(loss) - set(model.parameters())
    if strays:
        names = [path for path, x in _tensors("self", model, set()) if _leaves(x) & strays]
        names = names or sorted({f"{x.name or 'a tensor'} of shape {x.shape}" for x in strays})
        raise UserError(
            f"{type(model).__name__} would never train or save {', '.join(names)}. Make each "
            "weight in build() as an mg.nn.Parameter, and keep it or its layer in an attribute, "
            "list, tuple or dict of the model. A constant needs no requires_grad"
        )
    if not model.parameters():
        raise UserError(f"{model.name} has no parameters to train; make them in build()")


def _leaves(result: mg.Tensor) -> set[mg.Tensor]:
    """The tensors that `result.backward()` would give a gradient to."""
    seen: set[Any] = set()
    waiting = [result.node or result]
    while waiting:
        if (vertex := waiting.pop()) not in seen:
            seen.add(vertex)
            waiting += getattr(vertex, "parents", [])
    return {x for x in seen if isinstance(x, mg.Tensor) and x.requires_grad}


def _tensors(path: str, value: Any, seen: set[int]) -> Iterator[tuple[str, mg.Tensor]]:
    """Each tensor in an object's attributes, lists and dicts, and how Python would name it."""
    if isinstance(value, mg.Tensor):
        yield path, value
    elif id(value) not in seen and path.count(".") < 6:
        seen.add(id(value))
        if isinstance(value, list | tuple | dict):
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                yield from _tensors(f"{path}[{key!r}]", item, seen)
        for name, item in getattr(value, "__dict__", {}).items():
            yield from _tensors(f"{path}.{name}", item, seen)
