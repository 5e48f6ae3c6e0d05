"""The backward pass: the chain rule, applied to the graph in reverse topological order.

The same code runs on raw arrays (the usual case) and on Tensors (`create_graph=True`), when the
gradients are themselves recorded and can be differentiated again.
"""

from collections.abc import Collection
from typing import Any

from minigrad.backend import Array
from minigrad.core.acceleration import add
from minigrad.core.graph import topological_order
from minigrad.core.indexing import dense


def backpropagate(
    root: Any, seed: Array, retain: bool, wanted: Collection[Any] = ()
) -> dict[Any, Array]:
    """From seed = ∂L/∂root, find ∂L/∂x for each leaf x, and for the nodes wanted or watched."""
    grads = {root: seed}
    oldest = min((getattr(vertex, "order", -1) for vertex in wanted), default=-1)
    for node in reversed(topological_order(root)):
        if node.order <= oldest:
            break  # nothing older can lead to what is wanted
        # All the node's users came after it, so all its gradient has arrived.
        grad = dense(grads[node] if node in wanted or node.watcher else grads.pop(node))
        for parent, parent_grad in zip(node.parents, node.op.vjp(node, grad), strict=True):
            if parent_grad is not None:
                # A value that was used several times gets the sum of its uses' gradients.
                grads[parent] = add(parent_grad, grads[parent]) if parent in grads else parent_grad
        if not retain:
            node.free()
    return {vertex: dense(grad) for vertex, grad in grads.items()}
