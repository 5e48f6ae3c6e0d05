"""What a drawing shows: items and the links between them, before any layout."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.core.tensors import Tensor
from minigrad.nn import Parameter
from minigrad.viz.formulas import argument_names, index_of, is_plumbing, picks_one
from minigrad.viz.unrolling import Place, Unrolled


@dataclass(eq=False)
class Box:
    """A frame round some items: one call of a module, or with no module a folded loop."""

    label: str
    module: Any = None


class Link(NamedTuple):
    source: Item
    carried: bool = False  # from one step of a folded loop to the next


@dataclass(eq=False, slots=True)
class Item:
    """One shape in the picture. Its kind is parameter, input, ids, op, module or gap.

    It shows its `members`: one node or leaf, or in a folded loop one for each step. An equation,
    a closed module and a gap have more `inside` them.
    """

    kind: str
    members: list[Any]
    links: list[Link] = field(default_factory=list)
    boxes: tuple[Box, ...] = ()  # outermost first
    place: Place | None = None
    inside: list[Any] = field(default_factory=list)
    name: str = ""  # of its value
    title: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def is_leaf(self) -> bool:
        return self.kind in ("parameter", "input", "ids")

    @property
    def is_weight(self) -> bool:
        """A Parameter, or a named leaf that learns. Steps that read different ones never fold."""
        leaf = self.members[0] if self.kind == "parameter" else None
        return leaf is not None and (leaf.name is not None or isinstance(leaf, Parameter))

    @property
    def ends(self) -> list[Any]:
        """The members whose numbers are shown: the first and last steps'."""
        return list(dict.fromkeys(self.members[:1] + self.members[-1:]))


def read(replay: Unrolled, plumbing: bool = False) -> list[Item]:
    """An item for each call and leaf, in topological order. Unnamed plumbing becomes an arrow."""
    items: list[Item] = []
    links_to: dict[Any, list[Link]] = {}
    boxes_for = _box_finder()
    data: dict[int, Tensor] = {}

    def links_of(vertex: Any) -> list[Link]:
        if vertex not in links_to:  # a leaf, at its first use
            place = replay.places.get(vertex)
            kind = "parameter" if vertex.requires_grad and place is None else "input"
            items.append(Item(kind, [vertex], place=place))
            links_to[vertex] = [Link(items[-1])]
        return links_to[vertex]

    uses = Counter(parent for node in replay.nodes for parent in node.parents)
    for node in replay.nodes:
        for i, arg in enumerate(node.args):
            if node.parents[i] is None and _is_data(node, i):
                node.parents[i] = data.setdefault(id(arg), Tensor(arg))
        links = [link for parent in node.parents if parent is not None for link in links_of(parent)]
        # What only joins the steps of a loop is left out, and so are x[0] and a reshape.
        joins = node in replay.hidden and (index_of(node) or (uses[node] == 1 and not node.name))
        minor = is_plumbing(node) or picks_one(node)
        if node is not replay.end and (joins or (minor and not node.name and not plumbing)):
            links_to[node] = list(dict.fromkeys(links))
        else:
            boxes = boxes_for(node.scope[:-1] if node in replay.hidden else node.scope)
            items.append(Item("op", [node], links, boxes, replay.places.get(node)))
            links_to[node] = [Link(items[-1])]
    links_of(replay.end)
    return items


def _is_data(node: Node, i: int) -> bool:
    """Whether a constant argument is data, which is drawn as an input and not in the op's label."""
    arg = node.args[i]
    if not backend.is_array(arg) or arg.dtype.kind != "f" or not arg.ndim:
        return False
    return argument_names(node)[i] != "mask" and Node not in map(type, node.parents)


def _box_finder() -> Callable[[tuple], tuple[Box, ...]]:
    """From a node's scope to its boxes. A module is labelled with its name in the one above."""
    boxes: dict[int, Box] = {}
    names: dict[int, dict[int, str]] = {}

    def boxes_for(scope: tuple) -> tuple[Box, ...]:
        for depth, (module, call) in enumerate(scope):
            if call not in boxes:
                outer = scope[depth - 1][0] if depth else module
                if id(outer) not in names:
                    names[id(outer)] = {id(each): path for path, each in outer.named_modules()}
                path, kind = names[id(outer)].get(id(module)), type(module).__name__
                boxes[call] = Box(f"{path}: {kind}" if path else kind, module)
        return tuple(boxes[call] for _, call in scope)

    return boxes_for


def merge(items: list[Item], into: dict[Item, Item], steps: bool = False) -> list[Item]:
    """The items after each key of `into` has gone inside its value, or joined its `steps`."""
    for item in items:
        if (home := into.get(item, item)) is not item:
            home.links += item.links
            if steps:
                home.members += item.members
                continue
            home.inside += dict.fromkeys(item.inside + item.members)
            if home.kind != "op" and not (item.is_leaf and home.members):
                home.members = item.members  # it shows the last value that is made in it
    old = set(items)  # an item that was there keeps its place in the order
    homes = ((into.get(item, item), item) for item in items)
    kept = list(dict.fromkeys(home for home, item in homes if home is item or home not in old))
    for item in kept:
        links = (Link(into.get(source, source), carried) for source, carried in item.links)
        item.links = [
            link
            for link in dict.fromkeys(links)
            if link.source is not item or (link.carried and item.kind != "gap")
        ]
    return kept


def placed(items: list[Item]) -> list[tuple[Item, Place]]:
    return [(item, item.place) for item in items if item.place]


def users_of(items: list[Item]) -> dict[Item, list[Item]]:
    users: dict[Item, list[Item]] = {item: [] for item in items}
    for item in items:
        for link in item.links:
            users[link.source].append(item)
    return users


def shared_boxes(items: Iterable[Item]) -> tuple[Box, ...]:
    """The boxes that hold all of these."""
    levels = zip(*{item.boxes for item in items}, strict=False)
    return tuple(boxes[0] for boxes in takewhile(lambda boxes: len(set(boxes)) == 1, levels))
