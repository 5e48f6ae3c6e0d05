"""Checking derivatives. Everything here reads the recorded graph, and never changes it.

Read central_difference.py first: it is the whole idea. The rest makes it dependable.

    estimates.py     one numerical derivative, with a bound on its error
    search.py        finding a wrong element among many
    checks.py        the checks of a Problem (problem.py), which end in a Report (report.py)
    diagnosis/       naming the mistake, and its place
    handwritten.py   `check_backward`, with conventions.py
    functions.py     `gradcheck`. It makes a Problem with calls.py and leaves.py, or with foreign/
                     for PyTorch and JAX, and then blame.py finds the op at fault
"""
