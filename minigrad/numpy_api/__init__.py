"""NumPy's own functions, on tensors. Nearly all are a line or two of our ops.

NumPy hands a call such as `np.dot(tensor, W)` to the tensor, which looks the function up in the
table that these files fill. `table` says what happens to one that isn't there.
"""

from minigrad.numpy_api import answers, elementwise, products, reductions, shapes

__all__ = ["answers", "elementwise", "products", "reductions", "shapes"]
