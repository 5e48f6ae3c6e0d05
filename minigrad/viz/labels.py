"""What is written on an item: its title, such as "h = tanh(a)", its shape and its numbers."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from minigrad.core.graph import Node
from minigrad.viz.expressions import Expressions
from minigrad.viz.formulas import is_plumbing
from minigrad.viz.measuring import Measures, Numbers, nested, number
from minigrad.viz.naming import Names, distinct_names, for_any_step, parameter_paths
from minigrad.viz.picture import Item
from minigrad.viz.unrolling import Unrolled


class Line(NamedTuple):
    text: str
    role: str  # name, title, note, value, gradient or token


def name_values(items: list[Item], replay: Unrolled) -> Names:
    """Name what is drawn, then what is closed. An op within another's formula needs no name."""
    rows: dict[Any, list] = defaultdict(list)
    steps = {member: item for item in items if item.members[1:] for member in item.members}
    drawn = [member for item in items for member in item.members]
    closed = [vertex for item in items if item.kind != "op" for vertex in item.inside]
    for vertex in dict.fromkeys([*drawn, *closed, *(node for node in replay.nodes if node.name)]):
        place = replay.places.get(vertex) if vertex.name else None
        rows[steps.get(vertex) or (place.row if place else vertex)].append(vertex)
    paths = parameter_paths(replay.nodes)
    paths |= {part: paths[W] for W, parts in replay.gates.items() if W in paths for part in parts}
    return distinct_names(list(rows.values()), replay.end, paths)


def add_titles(items: list[Item], replay: Unrolled, names: Names, plumbing: bool) -> None:
    # In a formula, a parameter's arrow can stand for a long path, if its bare name is no other's.
    taken = {None, *names.values()}
    short = {v: v.name if n.count(".") > 1 and v.name not in taken else n for v, n in names.items()}
    expressions = Expressions(replay, short, plumbing).of
    for item in (item for item in items if item.members):
        item.name = for_any_step([names[member] for member in item.members])
        if item.is_leaf:
            item.title = " … ".join(names[end] for end in item.ends)
        elif item.kind == "op":
            steps = [f"{names[node]} = {expressions[node].text}" for node in item.members]
            item.title = for_any_step(steps)
        elif item.kind == "gap":
            item.title = f"… {sum(type(each) is Node for each in item.inside):,} more ops …"


def lines_of(item: Item, measures: Measures, gradients: bool) -> list[Line]:
    """All that is written on an item, from the top."""
    if item.kind == "ids":
        return [Line(note, "token") for note in item.notes]
    role = "name" if item.kind != "op" or item.members[-1].name else "title"
    lines = [Line(part, role) for part in _broken(item)]
    lines += [Line(note, "note") for note in _notes(item)]
    if item.kind == "gap":
        return lines
    result = [f"→ {item.name}"] if item.kind == "module" else []
    if note := "  ".join(result + _shapes(item)):
        lines.append(Line(note, "note"))
    room = 2 if item.place else 4  # numbers in a row
    values = _first_to_last([measures.values.get(end) for end in item.ends], room)
    lines += [Line(text, "value") for text in values]
    found = [measures.gradients[end] for end in item.ends if end in measures.gradients]
    if gradients and found:
        texts = _first_to_last(found, min(room, 3))
        norms = " … ".join(dict.fromkeys(number(gradient.norm, 2) for gradient in found))
        lines.append(Line(f"grad {texts[0]}" if len(texts) == 1 else f"|grad| {norms}", "gradient"))
    return lines


def _broken(item: Item) -> list[str]:
    """A long equation breaks after its "=", and then between terms, though not within (1 − z)."""
    width = 13 if item.place and item.place.loop.count > 5 else 19 if item.members[1:] else 24
    if item.kind != "op" or len(item.title) <= width:
        return [item.title]
    name, expression = item.title.split(" = ", 1)
    breaks = r"(?<=, )(?!…)|(?<= )(?=[+−] (?![^()]{1,4}\)))|(?<=[a-z-]{11})(?=\()"
    lines = [f"{name} =", ""]
    for part in re.split(breaks, expression):
        fits = len(lines[-1] + part.rstrip()) <= width or not lines[-1]
        lines[-1:] = [lines[-1] + part] if fits else [lines[-1].rstrip(), part]
    return lines


def _shapes(item: Item) -> list[str]:
    """If the item's value was reshaped before it got its name, "(2, 3) as (6,)"."""
    made = last = item.members[-1]
    while item.kind == "op" and item.inside and type(made) is Node and is_plumbing(made):
        made = made.parents[0]
    return [" as ".join(map(str, dict.fromkeys([made.shape, last.shape])))] if made.shape else []


def _notes(item: Item) -> list[str]:
    """What a closed item hides, and a column's target."""
    if item.kind not in ("module", "gap"):
        return item.notes
    ops = sum(type(each) is Node for each in item.inside) // len(item.members)
    names = [each.name for each in item.inside if type(each) is not Node and each.requires_grad]
    weights = ", ".join(names) if len(names) <= 4 and all(names) else f"{len(names)} parameters"
    count = f"{ops:,} ops" if ops > 1 and item.kind == "module" else ""
    return list(filter(None, [count, weights]))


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
