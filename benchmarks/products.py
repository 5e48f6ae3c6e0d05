"""Time the generated matrix products against NumPy's, which are BLAS's.

python -m benchmarks.products [--write]
"""

import argparse

import numpy as np

import minigrad as mg
from benchmarks import measuring

SHAPES = [(2500, 128, 128), (128, 2500, 128), (700, 200, 10_000), (256, 18_000, 300), (2048,) * 3]


def rates(compiled):
    """Thousands of millions of float32 operations a second, for each (m, k) @ (k, n)."""
    product, found = mg.compile(np.matmul) if compiled else np.matmul, []
    for m, k, n in SHAPES:
        a, b = (np.random.default_rng(0).random(shape, np.float32) for shape in [(m, k), (k, n)])
        seconds = measuring.seconds_per_call(lambda a=a, b=b: product(a, b), 0.5)
        found.append(2 * m * k * n / seconds / 1e9)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--write", action="store_true", help="put the table in docs/")
    args = parser.parse_args()
    ours, theirs = (measuring.in_own_process(rates, compiled) for compiled in (True, False))
    rows = [
        [f"({m}, {k}) @ ({k}, {n})", f"{own:.0f}", f"{blas:.0f}", f"{own / blas:.2f}"]
        for (m, k, n), own, blas in zip(SHAPES, ours, theirs, strict=True)
    ]
    header = ["Product", "Generated, GFLOP/s", "OpenBLAS, GFLOP/s", "× OpenBLAS"]
    print(table := measuring.markdown(header, rows))
    if args.write:
        measuring.publish("speed.md", "products", table)


if __name__ == "__main__":
    main()
