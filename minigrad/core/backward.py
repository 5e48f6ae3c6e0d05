"""The backward pass: the chain rule, applied from the newest node to the oldest.

The same code runs on raw arrays (the usual case) and on Tensors (`create_graph=True`), when the
gradients are themselves recorded and can be differentiated again.
"""

from collections.abc import Collection
from heapq import heappop, heappush
from time import perf_counter
from typing import Any

from minigrad import backend
from minigrad.backend import Array
from minigrad.core.graph import Event, GraphError, Node, Writes, mode
from minigrad.core.indexing import Sparse


def backpropagate(
    root: Any, seed: Array, retain: bool, wanted: Collection[Any] = ()
) -> dict[Any, Array]:
    """The gradients of the leaves behind `root`, and of the nodes that are wanted or watched.

    Every user of a node is newer than it. So when a node is the newest one waiting, all its
    gradient has arrived. No two of the results share memory.
    """
    sums = {root: seed}
    owned: set[Any] = set()  # whose sums are in arrays that nothing else can see
    found = {}
    waiting = [(-root.order, root)] if type(root) is Node else []
    oldest = min((getattr(vertex, "order", -1) for vertex in wanted), default=-1)
    observers = mode.get().observers
    while waiting:
        node = heappop(waiting)[1]
        grad = sums.pop(node)
        if node.watcher is not None or node in wanted:
            found[node] = _copy(grad)
        if node.order <= oldest:
            break  # nothing older can lead to what is wanted
        if node.out is None or node.order < Writes.latest:
            _check_values(node)
        started = perf_counter() if observers else 0.0
        shares = node.op.gradients(node, grad)
        for observer in observers:
            observer(Event("backward", node.op, node, node.args, shares, grad, started))
        for parent, share in zip(node.parents, shares):  # noqa: B905
            if share is None:
                continue
            total = sums.get(parent)
            if total is None and type(parent) is Node:
                heappush(waiting, (-parent.order, parent))
            if type(share) is Sparse:
                share = _add_sparse(total, share, parent in owned)
                owned.add(parent)
            elif parent in owned:
                total += share  # on Tensors that are being recorded, this makes a new one
                share = total
            elif total is not None:
                share = total + share
                owned.add(parent)
            elif type(parent) is not Node and not observers and _is_new(node, share, grad):
                owned.add(parent)  # which saves copying a weight's gradient
            sums[parent] = share
        if not retain:
            node.free()
    for leaf, grad in sums.items():
        if type(leaf) is not Node:
            found[leaf] = grad if leaf in owned else _copy(grad)
    return found


def _add_sparse(total: Array, share: Sparse, owned: bool) -> Array:
    """total + share, in an array of our own. There may be no total yet."""
    if total is None:
        return share.dense()
    total = total if owned and backend.is_array(total) else _copy(total)
    share.add_to(total)
    return total


def _is_new(node: Node, share: Array, grad: Array) -> bool:
    """Our own rules return a view of the gradient they were given, a broadcast, or a new array."""
    if not node.op.built_in or not backend.is_array(share) or not all(share.strides or [0]):
        return False
    return Writes.block(share) != Writes.block(grad) and getattr(share.flags, "writeable", True)


def _copy(grad: Array) -> Array:
    return grad * 1 if hasattr(grad, "node") else backend.routines(grad).copy_of(grad)


def _check_values(node: Node) -> None:
    if node.out is None:
        raise GraphError(
            f"{node.op.name}: an earlier backward() freed this graph's values. Pass it "
            "retain_graph=True, or detach() what is carried over from the last step"
        )
    for i, value in enumerate([*node.args, node.out]):
        if Writes.since(node.order, value):
            what = f"input {node.op.argument(i)}" if i < len(node.args) else "output"
            raise GraphError(
                f"{node.op.name}: its {what}, of shape {value.shape}, was changed in place (by an "
                "assignment or an optimizer step) after the forward pass. Run that pass again"
            )
