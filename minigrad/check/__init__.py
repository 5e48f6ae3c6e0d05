"""Checking derivatives. Everything here reads the recorded graph, and never changes it.

Read central_difference.py first: it is the whole idea. The rest makes it dependable.

    estimates.py     one numerical derivative, with a bound on its error
    search.py        finding a wrong element among many
    checks.py        the checks of a Problem (problem.py), which end in a Report (report.py)
    causes.py        naming the mistake
    blame.py         `gradcheck`, with calls.py, leaves.py and reachable.py
    handwritten.py   `check_backward`
"""
