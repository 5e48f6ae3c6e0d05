"""In a crowded picture, a few ops that make one value are drawn as one equation."""

from collections import Counter

from minigrad.core.graph import Node
from minigrad.viz.expressions import operator_of
from minigrad.viz.formulas import index_of, is_plumbing
from minigrad.viz.picture import Item, merge, users_of

MOST_APART = 20  # ops that are drawn one by one
MOST_APART_WITH_LOOP = 6  # fewer, since a loop is best seen on one line
MOST_IN_EQUATION = 5


def join_equations(items: list[Item], nodes: list[Node]) -> list[Item]:
    """Write an op inside the one that reads it, if it has no name and no other reader.

    An equation ends at a function of an expression, so that z = σ(x @ W + b) stands alone. A
    named reshape always takes in the op before it, which is what the name was meant for.
    """
    ops = [item for item in items if item.kind == "op" and not item.place]
    looping = any(item.place or len(item.members) > 1 for item in items if not item.is_leaf)
    crowded = len(ops) > (MOST_APART_WITH_LOOP if looping else MOST_APART)
    uses = Counter(parent for node in nodes for parent in node.parents)
    users, sizes = users_of(items), Counter(ops)
    into: dict[Item, Item] = {}
    for item in ops:
        node, user = item.members[0], next(iter(users[item]), item)
        once = all(uses[member] == 1 and not member.name for member in item.members)
        together = (user.boxes, len(user.members)) == (item.boxes, len(item.members))
        carried = any(link.carried for link in user.links if link.source is item)
        if carried or not (once and together and user in sizes and len(users[item]) == 1):
            continue
        goes_on = operator_of(node) or index_of(node) or sizes[item] == 1
        fits = sizes[item] + sizes[user] <= MOST_IN_EQUATION and not node.op.traits.title
        if is_plumbing(user.members[0]) or (crowded and goes_on and fits):
            into[item] = user
            sizes[user] += sizes[item]
    for item in reversed(into):
        into[item] = into.get(into[item], into[item])
    return merge(items, into)
