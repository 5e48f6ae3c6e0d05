"""What a drawing shows: items and the links between them, before any layout."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from minigrad import backend
from minigrad.core.graph import Node
from minigrad.core.tensors import Tensor
from minigrad.nn import Parameter
from minigrad.viz.formulas import argument_names, index_of
from minigrad.viz.measuring import KEPT
from minigrad.viz.replay import nodes_behind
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

    It stands for its `members`, nodes or leaves in the order of their making. There are several
    in a folded loop, a closed module or a gap.
    """

    kind: str
    members: list[Any]
    links: list[Link] = field(default_factory=list)
    boxes: tuple[Box, ...] = ()  # outermost first
    place: Place | None = None
    title: str = ""
    final_shape: tuple[int, ...] | None = None  # if its name is that of a reshape after it
    names: dict[Any, str] = field(default_factory=dict)  # of those of its ends that have one
    notes: list[str] = field(default_factory=list)

    @property
    def is_leaf(self) -> bool:
        return self.kind in ("parameter", "input", "ids")

    @property
    def ends(self) -> list[Any]:
        """The members whose numbers are shown: the first and last steps', or a module's result."""
        if self.kind in ("module", "gap"):
            return self.members[-1:]
        return list(dict.fromkeys(self.members[:1] + self.members[-1:]))


def read(replay: Unrolled, plumbing: bool = False) -> list[Item]:
    """An item for each call and leaf, in topological order. Unnamed plumbing becomes an arrow."""
    items: list[Item] = []
    links_to: dict[Any, list[Link]] = {}
    boxes_for = _box_finder()
    root = replay.root.node or replay.root

    def leaf(key: Any, tensor: Tensor) -> list[Link]:
        if key not in links_to:
            place = replay.places.get(tensor)
            kind = "parameter" if tensor.requires_grad and place is None else "input"
            items.append(Item(kind, [tensor], place=place))
            links_to[key] = [Link(items[-1])]
        return links_to[key]

    nodes = nodes_behind(replay.root)
    uses = Counter(parent for node in nodes for parent in node.parents)
    for node in nodes:
        links = []
        for i, (arg, parent) in enumerate(zip(node.args, node.parents, strict=True)):
            if parent is not None:
                links += links_to[parent] if type(parent) is Node else leaf(parent, parent)
            elif is_data(node, i):
                links += leaf(id(arg), Tensor(arg))
        rearranges = node.op.traits.plumbing or (uses[node] > 2 and is_block(node))
        hidden = node in replay.hidden and (node.name is None or index_of(node))
        if node is not root and (hidden or (rearranges and node.name is None and not plumbing)):
            links_to[node] = links
        elif node is not root and not plumbing and _lends_name(node, links, uses):
            links[0].source.members[0].name, links[0].source.final_shape = node.name, node.shape
            links_to[node] = links
        else:
            items.append(Item("op", [node], links, boxes_for(node.scope), replay.places.get(node)))
            links_to[node] = [Link(items[-1])]
    if not items:
        leaf(root, replay.root)
    return items


def _lends_name(node: Node, links: list[Link], uses: Counter) -> bool:
    """Whether a named reshape can be hidden, and the op before it take the name.

    A transpose changes the order of the values, so it must be too large for them to be shown.
    """
    if not node.op.traits.plumbing or len(links) != 1:
        return False
    source = links[0].source.members[0]
    in_order = "shape" in node.op.names and node.parents[0] is source
    free = type(source) is Node and source.name is None and uses[source] == 1
    return free and (in_order or math.prod(node.shape) > KEPT)


def is_block(node: Any) -> bool:
    """Whether this is W[i], one of a stack of weights."""
    return list(map(type, index_of(node))) == [int] and isinstance(node.parents[0], Parameter)


def is_data(node: Node, i: int) -> bool:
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


def merge(items: list[Item], into: dict[Item, Item]) -> list[Item]:
    """The items after each key of `into` has become part of its value, with links to match."""
    for item in items:
        if into.get(item, item) is not item:
            into[item].members += item.members
            into[item].links += item.links
    kept = list(dict.fromkeys(into.get(item, item) for item in items))
    for item in kept:
        links = (Link(into.get(source, source), carried) for source, carried in item.links)
        item.links = [
            link
            for link in dict.fromkeys(links)
            if link.source is not item or (link.carried and item.kind != "gap")
        ]
    return kept


def users_of(items: list[Item]) -> dict[Item, list[Item]]:
    users: dict[Item, list[Item]] = {item: [] for item in items}
    for item in items:
        for link in item.links:
            users[link.source].append(item)
    return users


def shared_boxes(items: Iterable[Item]) -> tuple[Box, ...]:
    """The boxes that hold all of these."""
    levels = zip(*{item.boxes for item in items}, strict=False)
    shared = []
    for level in levels:
        if len(set(level)) > 1:
            break
        shared.append(level[0])
    return tuple(shared)


def leaves_within(items: list[Item], into: dict[Item, Item]) -> dict[Item, Item]:
    """The leaves whose users are all merging into one item, each with that item."""
    within = {}
    for item, users in users_of(items).items():
        homes = {into.get(user) for user in users}
        if item.is_leaf and len(homes) == 1 and (home := homes.pop()) is not None:
            within[item] = home
    return within
