"""Showing token ids as their tokens.

The engine knows no vocabulary. A module in the graph may supply one, with a method
`label(index, table)` that names a row of an embedding table, or with table None a target.
"""

from collections.abc import Callable, Sequence

import numpy as np

from minigrad import backend
from minigrad.core.tensors import Tensor
from minigrad.viz.formulas import argument, is_loss
from minigrad.viz.picture import Item, Link
from minigrad.viz.unrolling import Unrolled

MOST_ROWS, MOST_IN_A_ROW = 6, 8

Label = Callable[[int, Tensor | None], str]


def add_tokens(items: list[Item], replay: Unrolled, tokens: Sequence[str]) -> list[Item]:
    """Label the steps of recurrent layers, and add items for what is looked up or predicted."""
    modules = (box.module for item in items for box in item.boxes)
    label = next((each.label for each in modules if _labels(each)), None)
    labelled: list[Item] = []
    for item in items:
        ids, table = _ids_of(item) if label and not replay.lost_constants else (None, None)
        if label is None or ids is None:
            pass
        elif table is None:
            targets = _lines(ids.reshape(1, -1)[:, : 1 if item.place else None], None, label)[0]
            item.notes = [f"target{'' if item.place else 's'}: {targets}"]
        elif item.place is None:
            labelled.append(Item("ids", [], notes=_lines(ids, table, label)))
            item.links.append(Link(labelled[-1]))
        elif len(item.place.loop.tokens) == item.place.step:
            item.place.loop.tokens.append(label(int(ids.flat[0]), table))
        if tokens and item.place and item.place.loop.count == len(tokens):
            item.place.loop.tokens = list(tokens)
        labelled.append(item)
    return labelled


def _labels(module: object) -> bool:
    """A user's module may well have a layer, or another method, that is called `label`."""
    code = getattr(getattr(type(module), "label", None), "__code__", None)
    return code is not None and code.co_varnames[1 : code.co_argcount] == ("index", "table")


def _lines(ids: np.ndarray, table: Tensor | None, label: Label) -> list[str]:
    """A line for each row of the batch."""
    rows = ids.reshape(len(ids) if ids.ndim else 1, -1)
    lines = []
    for row in rows[:MOST_ROWS]:
        line = " ".join(label(int(i), table) for i in row[:MOST_IN_A_ROW])
        lines.append(f"{line} …" if len(row) > MOST_IN_A_ROW else line)
    return [*lines, "…"] if len(rows) > MOST_ROWS else lines


def _ids_of(item: Item) -> tuple[np.ndarray | None, Tensor | None]:
    """The ids that a lookup reads and its table, or a loss's targets and None."""
    node = item.members[0]
    if item.kind != "op" or not node.op.traits.ids:
        return None, None
    ids, table = argument(node, node.op.traits.ids), None if is_loss(node) else node.parents[0]
    if not is_loss(node) and not isinstance(table, Tensor):  # a computed table has no labels
        return None, None
    return (backend.to_host(ids) if backend.is_array(ids) and ids.size else None), table
