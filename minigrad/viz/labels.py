"""The lines written on an item: its title, its shape, and its numbers."""

from collections.abc import Sequence
from typing import NamedTuple

from minigrad.core.graph import Node
from minigrad.viz.measuring import Measures, Numbers, nested, number
from minigrad.viz.picture import Item


class Line(NamedTuple):
    text: str
    role: str  # name, title, note, value, gradient or token


def lines_of(item: Item, measures: Measures, gradients: bool) -> list[Line]:
    """All that is written on an item, from the top."""
    if item.kind == "ids":
        return [Line(note, "token") for note in item.notes]
    last = item.members[-1]
    lines = [Line(item.title, "name" if item.kind != "op" or last.name else "title")]
    lines += [Line(note, "note") for note in _notes(item)]
    if item.kind == "gap":
        return lines
    if last.shape:
        shapes = dict.fromkeys([last.shape, item.final_shape or last.shape])
        lines.append(Line(" as ".join(map(str, shapes)), "note"))
    room = 2 if item.place else 4  # numbers in a row
    values = _first_to_last([measures.values.get(end) for end in item.ends], room)
    lines += [Line(text, "value") for text in values]
    found = [measures.gradients[end] for end in item.ends if end in measures.gradients]
    if gradients and found:
        texts = _first_to_last(found, min(room, 3))
        norms = " … ".join(dict.fromkeys(number(gradient.norm, 2) for gradient in found))
        lines.append(Line(f"grad {texts[0]}" if len(texts) == 1 else f"|grad| {norms}", "gradient"))
    return lines


def _notes(item: Item) -> list[str]:
    """The parameters inside a closed item, and a column's target."""
    if item.kind in ("module", "gap"):
        leaves = (member for member in item.members if type(member) is not Node)
        names = list(dict.fromkeys(leaf.name for leaf in leaves if leaf.name))
        names = names if len(names) <= 12 else [*names[:6], "…", names[-1]]
        return [", ".join(names[i : i + 4]) for i in range(0, len(names), 4)]
    return item.notes


def _first_to_last(ends: Sequence[Numbers | None], room: int) -> list[str]:
    """The lines of a small array, one for each row. A folded loop shows only scalars: "a … z"."""
    arrays = [end.values for end in ends if end is not None and end.values is not None]
    if len(arrays) < len(ends) or not all(0 < array.size <= 9 for array in arrays):
        return []
    if all(array.size == 1 for array in arrays):
        return [" … ".join(dict.fromkeys(number(array.item()) for array in arrays))]
    if len(arrays) > 1:
        return []
    rows = arrays[0].reshape(-1, arrays[0].shape[-1])
    return [nested(row, 3) for row in rows] if max(rows.shape) <= room else []
