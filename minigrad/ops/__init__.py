"""The built-in ops, a family to a file. Each has its formulas, its forward pass and its VJPs.

A docstring's formulas are those that drawings print. y is the output, and g = ∂L/∂y its gradient.
An elementwise op gives its local derivative ∂y/∂x, by which g is multiplied; any other gives ∂L/∂x.
"""
