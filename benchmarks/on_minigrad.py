"""Our side: the zoo's own models, and the step that `lm train` runs."""

import minigrad as mg
from benchmarks import by_hand
from benchmarks.workloads import BETAS, LR
from lm.models import MODELS, Batch
from lm.text import Tokeniser, Vocabulary
from lm.training import Trainer, TrainOptions

synchronize = mg.synchronize


def build(workload):
    mg.seed(0)
    family = MODELS[workload.family]
    vocabulary = Vocabulary([chr(0x4E00 + i) + "w" for i in range(workload.V - 2)], Tokeniser())
    return family(vocabulary, "stream", family.Options(**workload.options()))


def trainer(workload, device):
    options = TrainOptions(optimizer="adam", lr=LR, beta1=BETAS[0], beta2=BETAS[1])
    model = build(workload)
    if workload.by_hand:
        by_hand.rewrite(model)
    return Trainer(model.to(device), options)


def loss_and_gradients(workload, weights, device):
    """From the compiled code, since that is what is timed."""
    model, batch = build(workload).train(), Batch(*workload.batches(1)[0])
    own_layers = by_hand.rewrite(model) if workload.by_hand else {}
    model.to(device)

    @mg.compile
    def both_passes():
        loss, _ = model.batch_loss(batch)
        loss.backward()
        return loss

    loss = both_passes()
    gradients = {name: p.grad.numpy() for name, p in model.named_parameters()}
    for prefix, layer in own_layers.items():
        gradients |= {prefix + name: grad for name, grad in layer.gradients().items()}
    return loss.item(), {name: gradients[name] for name in weights}


def steps(workload, weights, device, compile):
    ours = trainer(workload, device)
    yield "default", lambda inputs, targets: ours.step(Batch(inputs, targets))
