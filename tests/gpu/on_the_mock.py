"""A script for test_real_cupy.py. The numbers mean nothing; no call may be refused."""

import functools

import numpy as np

import minigrad as mg
from tests.gpu import mock_runtime

mg.set_device("cuda")


def gradients(function, *inputs, stop=False, create_graph=False):
    if stop:
        print(end="")
    return mg.gradients(function(*inputs).sum(), inputs, create_graph=create_graph)


for name, sample in mg.SAMPLES.items():
    if "mask" in name and name.startswith("getitem"):  # its shapes depend on values
        continue
    inputs = [mg.tensor(x, requires_grad=True) for x in sample.inputs(dtype=np.float32)]
    gradients(sample.function, *inputs, create_graph=True)
    gradients(sample.function, *inputs)
    if name.startswith(("embedding", "getitem", "matmul", "attention", "cummax", "rnn")):
        for stop in (False, True):
            mg.compile(gradients)(sample.function, *inputs, stop=stop)


class Noisy(mg.optim.Optimizer):
    def update(self, w, g, state):
        print(end="")
        doubled = w * 2
        doubled[...] = doubled.dot(w.T).dot(w) + np.matmul(doubled, w.T) @ g
        return doubled


@functools.cache
def cached():
    return mg.ones(3, 3)


for make in (mg.optim.SGD, mg.optim.AdamW, mg.optim.Adadelta, Noisy):
    table, W = (mg.randn(*shape, requires_grad=True) for shape in [(7, 5), (5, 7)])
    optimizer, _ = make([table, W], lr=0.1), cached()

    def step(ids, table=table, W=W, optimizer=optimizer):
        loss = mg.cross_entropy(mg.dropout(cached() @ mg.tanh(table[ids])) @ W, ids)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return loss.item()

    step(np.arange(3))
    compiled, before = mg.compile(step), mock_runtime.graphs_launched()
    for i in range(4):
        compiled(np.arange(3) + i)
    assert mock_runtime.graphs_launched() - before == (0 if make is Noisy else 3), compiled.report()
