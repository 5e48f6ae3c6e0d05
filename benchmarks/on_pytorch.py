"""The same models in PyTorch, with its own layers (cuDNN's, on a GPU), from our weights."""

import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.workloads import BETAS, LR

torch.backends.cudnn.allow_tf32 = False  # float32, as ours is
torch.backends.cudnn.benchmark = True

GATE_ORDER = {"rnn": [0], "gru": [1, 0, 2], "lstm": [0, 1, 3, 2]}  # each is its own inverse


def synchronize():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


class Model(nn.Module):
    """Holds each of our parameters in the layout that suits PyTorch."""

    def __init__(self, workload, weights):
        super().__init__()
        self.workload, self.own, self.names = workload, nn.ParameterDict(), {}
        if workload.family in GATE_ORDER:
            layer = {"rnn": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}[workload.family]
            self.stack = layer(workload.dim, workload.hidden, workload.layers)
            for name, bias in self.stack.named_parameters():
                if name.startswith("bias_hh"):  # we have one bias a gate
                    bias.requires_grad_(False).zero_()
        for name, array in weights.items():
            values = self.theirs(name, torch.tensor(array))
            if name.startswith("rnn."):
                kind = {"W": "weight_ih", "U": "weight_hh", "b": "bias_ih"}[name[-1]]
                self.names[name] = f"stack.{kind}_l{name.split('.')[2]}"
                self.get_parameter(self.names[name]).data.copy_(values)
            else:
                self.names[name] = "own." + name.replace(".", "_")
                self.own[name.replace(".", "_")] = nn.Parameter(values.contiguous())

    def theirs(self, name, values):
        if not name.startswith("rnn."):
            return values if name == "M" else values.permute(*reversed(range(values.ndim)))
        order = GATE_ORDER[self.workload.family]
        gates = values.reshape(len(order), -1, self.workload.hidden)[order]
        return gates.mT.flatten(0, 1).squeeze(1)

    def logits(self, ids, state=None):
        w, p = self.workload, self.own
        if w.family in GATE_ORDER:  # time first, which is PyTorch's faster layout
            h, state = self.stack(F.embedding(ids.T, p["M"]), state)
            return F.linear(h, p["W_o"], p["b"]), state
        x = F.embedding(ids, p["M"])
        if w.window:
            x = x.flatten(1)
            T, u = ("T", "u") if w.family == "bengio" else ("layers_0_0_W", "layers_0_0_b")
            h = torch.tanh(F.linear(x, p[T], p[u]))
            logits = F.linear(h, p["W"] if w.family == "bengio" else p["W_o"], p["b"])
            return torch.addmm(logits, x, p["A"].T) if w.direct else logits, None
        h = self.convolve(x) if w.family == "cnn" else self.transform(x)
        return F.linear(h, p["W_o"], p["b"]), None

    def convolve(self, x):
        x = x.mT
        for i in range(self.workload.layers):
            C, u = self.own[f"layers_{i}_0_W"], self.own[f"layers_{i}_0_b"]
            x = F.relu(F.conv1d(F.pad(x, (2, 0)), C, u))
        return x.cummax(dim=2).values.mT

    def transform(self, x):
        p, (batch, time, d) = self.own, x.shape
        t = torch.arange(time, device=x.device)
        slopes = 256.0 ** (-torch.arange(4, device=x.device) / 4)[:, None, None]
        bias = (slopes * (t - t[:, None])).masked_fill(t > t[:, None], -torch.inf)[None]
        for i in range(self.workload.layers):
            at = f"layers_{i}_"
            h = F.layer_norm(x, (d,), p[at + "norms_0_gain"], p[at + "norms_0_b"])
            heads = [F.linear(h, p[at + f"attend_W_{k}"]).view(batch, time, 4, -1) for k in "qkv"]
            h = F.scaled_dot_product_attention(*[head.transpose(1, 2) for head in heads], bias)
            x = x + F.linear(h.transpose(1, 2).flatten(2), p[at + "attend_W_a"])
            h = F.layer_norm(x, (d,), p[at + "norms_1_gain"], p[at + "norms_1_b"])
            h = F.relu(F.linear(h, p[at + "up_W"], p[at + "up_b"]))
            x = x + F.linear(h, p[at + "down_W"], p[at + "down_b"])
        return F.layer_norm(x, (d,), p["norm_gain"], p["norm_b"])

    def forward(self, ids, targets):
        targets = targets.T if self.workload.family in GATE_ORDER else targets
        return F.cross_entropy(self.logits(ids)[0].flatten(0, -2), targets.flatten())


def loss_and_gradients(workload, weights, device):
    model = Model(workload, weights).to(device)
    loss = model(*[torch.from_numpy(ids).to(device) for ids in workload.batches(1)[0]])
    loss.backward()
    gradients = {}
    for name, array in weights.items():  # where each of our elements went says how to bring it back
        places = model.theirs(name, torch.arange(array.size).reshape(array.shape)).flatten()
        grad = model.get_parameter(model.names[name]).grad.cpu().flatten()
        gradients[name] = grad[places.argsort()].reshape(array.shape).numpy()
    return loss.item(), gradients


def steps(workload, weights, device, compile):
    """Each way of running the step that may be PyTorch's fastest."""
    ways = ["fused Adam", "eager"]
    if compile and workload.family not in GATE_ORDER:  # torch.compile doesn't take nn.RNN
        ways.append("compiled")
    if device == "cuda":
        ways += [f"{way}, as a CUDA graph" for way in ways if way != "eager"]
    for way in ways:
        model, is_graph = Model(workload, weights).to(device), way.endswith("graph")
        learnt = [p for p in model.parameters() if p.requires_grad]
        fused = None if way == "eager" else True
        optimizer = torch.optim.Adam(learnt, LR, BETAS, fused=fused, capturable=is_graph)
        model = torch.compile(model) if way.startswith("compiled") else model
        if is_graph:
            yield way, _graphed(model, optimizer, workload.batches(1)[0])
        else:
            yield way, _step(model, optimizer, device)


def _graphed(model, optimizer, example):
    """The whole step as one graph, which reads its batch from fixed tensors."""
    fixed, graph = [torch.from_numpy(ids).cuda() for ids in example], torch.cuda.CUDAGraph()

    def update():
        optimizer.zero_grad()
        model(*fixed).backward()
        optimizer.step()

    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):  # cuDNN and torch.compile set themselves up outside the capture
            update()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        update()

    def step(*batch):
        for tensor, ids in zip(fixed, batch, strict=True):
            tensor.copy_(torch.from_numpy(ids), non_blocking=True)
        graph.replay()

    return step


def _step(model, optimizer, device):
    def step(*batch):
        optimizer.zero_grad()
        loss = model(*[torch.from_numpy(ids).to(device, non_blocking=True) for ids in batch])
        loss.backward()
        optimizer.step()

    return step
