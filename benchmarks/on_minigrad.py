"""Our side: the zoo's own models, and the step that `lm train` runs."""

import minigrad as mg
from benchmarks.workloads import BETAS, LR
from lm.models import MODELS, Batch
from lm.text import Tokeniser, Vocabulary
from lm.training import Trainer, TrainOptions

synchronize = mg.synchronize


def build(workload, device="cpu"):
    mg.seed(0)
    family = MODELS[workload.family]
    vocabulary = Vocabulary([chr(0x4E00 + i) + "w" for i in range(workload.V - 2)], Tokeniser())
    return family(vocabulary, "stream", family.Options(**workload.options())).to(device)


def trainer(workload, device):
    options = TrainOptions(optimizer="adam", lr=LR, beta1=BETAS[0], beta2=BETAS[1])
    return Trainer(build(workload, device), options)


def loss_and_gradients(workload, weights, device):
    model = build(workload, device).train()
    loss, _ = model.batch_loss(Batch(*workload.batches(1)[0]))
    loss.backward()
    return loss.item(), {name: p.grad.numpy() for name, p in model.named_parameters()}


def steps(workload, weights, device, compile):
    ours = trainer(workload, device)
    yield "default", lambda inputs, targets: ours.step(Batch(inputs, targets))
