"""Models written by a user: what they get for free, and the mistakes that are refused."""

from types import SimpleNamespace

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.errors import UserError
from lm.text import Vocabulary

LINES = ["a b c", "d e"] * 40


class Average(lm.WindowModel):
    def build(self):
        self.embedding = mg.nn.Embedding(self.V, 8)
        self.out = mg.nn.Linear(8, self.V)

    def forward(self, history):
        return self.out(mg.tanh(self.embedding(history).mean(axis=1)))


class Plain(lm.SequenceModel):
    def build(self):
        self.embedding = mg.nn.Embedding(self.V, 8)
        self.gru = mg.nn.GRU(8, 8, layers=2)
        self.out = mg.nn.Linear(8, self.V)

    def forward(self, ids, state=None):
        h, state = self.gru(self.embedding(ids), state)
        return self.out(h), state


@pytest.mark.parametrize("family", [Average, Plain])
def test_a_users_model_needs_only_build_and_forward(family, tmp_path):
    model = lm.train(family, LINES, steps=150, lr=0.05)
    assert model.generate("a", temperature=0) == "a b c"
    loaded = lm.load(model.save(tmp_path / "model.safetensors"), model=family)
    assert loaded.evaluate(["d e"]).perplexity == model.evaluate(["d e"]).perplexity < 2


GLOBAL = mg.nn.Parameter(np.eye(8, dtype=np.float32), name="G")


@pytest.mark.parametrize(
    ("make", "use", "named"),
    [
        (lambda: mg.randn(8, 8, requires_grad=True), lambda e, h: h @ e, "self.extra. Make"),
        (lambda: 0.1 * mg.randn(8, 8, requires_grad=True), lambda e, h: h @ e, "self.extra. Make"),
        (
            lambda: SimpleNamespace(layers=[mg.nn.Linear(8, 8)]),
            lambda e, h: e.layers[0](h),
            "self.extra.layers[0].W, self.extra.layers[0].b",
        ),
        (lambda: None, lambda e, h: h @ GLOBAL, "G of shape (8, 8)"),
        (lambda: None, lambda e, h: mg.nn.Linear(8, 8, bias=False)(h), "W of shape (8, 8)"),
    ],
)
def test_a_weight_that_would_never_be_trained_is_refused(make, use, named, tmp_path):
    class Stray(Average):
        def build(self):
            super().build()
            self.extra = make()

        def forward(self, history):
            return self.out(use(self.extra, self.embedding(history).mean(axis=1)))

    with pytest.raises(UserError, match="Stray would never train or save") as error:
        lm.train(Stray, LINES, steps=2, output=tmp_path / "stray.safetensors")
    assert named in str(error.value) and not list(tmp_path.iterdir())


def test_so_is_one_that_only_a_carried_state_meets():
    class Stray(Plain):
        def forward(self, ids, state=None):
            return super().forward(ids, state and [(h @ GLOBAL,) for (h,) in state])

    with pytest.raises(UserError, match="never train or save G"):
        lm.train(Stray, LINES, unit="stream", steps=2)


def test_constants_and_frozen_weights_are_allowed():
    class Frozen(Average):
        def build(self):
            super().build()
            self.scale, self.embedding.M.requires_grad = mg.ones(self.V, name="scale"), False

        def forward(self, history):
            return super().forward(history) * self.scale

    assert lm.train(Frozen, LINES, steps=2).record["status"] == "finished"


@pytest.mark.parametrize(
    "init",
    [
        lambda self: None,
        lambda self, V, dim: None,
        lambda self, V, dim, hidden: None,
        lambda self, V, dim, hidden: lm.WindowModel.__init__(self),
        lambda self, V, dim, hidden: setattr(self, "table", mg.nn.Embedding(V, dim)),
    ],
)
def test_an_init_of_the_wrong_form_is_explained(init):
    with pytest.raises(UserError, match=r"Wrong.__init__ must take \(vocabulary, unit, options\)"):
        lm.train(type("Wrong", (Average,), {"__init__": init}), LINES, steps=2)


def test_an_error_in_build_is_not_blamed_on_init():
    with pytest.raises(ZeroDivisionError):
        lm.train(type("Wrong", (Average,), {"build": lambda self: 1 / 0}), LINES, steps=2)


def test_a_model_too_large_is_refused_with_no_size_method():
    class Huge(Average):
        def build(self):
            self.out = mg.nn.Linear(10**7, 10**7, bias=False)

    with pytest.raises(UserError, match="about 100,000,000,000,000 parameters"):
        Huge(Vocabulary("ab"))


def test_finding_the_size_leaves_no_trace_and_lets_build_read_its_weights():
    class Orthogonal(Average):
        def __init__(self, *arguments):
            self.squares = []
            super().__init__(*arguments)

        def build(self):
            self.squares.append(mg.nn.Parameter(mg.randn(3, 3)))
            self.inverse = np.linalg.inv(self.squares[0].numpy())

    mg.seed(0)
    first = mg.randn(3, 3).numpy()
    mg.seed(0)
    (square,) = Orthogonal(Vocabulary("ab")).squares
    np.testing.assert_array_equal(square.numpy(), first)


def test_a_subclass_that_changes_the_network_reads_all_of_a_prefix():
    class Changed(lm.models.CNN):
        def forward(self, ids, state=None):
            return super().forward(ids, state)

    assert Changed(Vocabulary("ab")).receptive_field() is None


def test_a_models_buffers_are_saved_with_it(tmp_path):
    class Normalised(lm.WindowModel):
        def build(self):
            self.table, self.norm = mg.nn.Embedding(self.V, 4), mg.nn.BatchNorm(4)
            self.out = mg.nn.Linear(4, self.V)

        def forward(self, ids):
            return self.out(self.norm(self.table(ids).mean(axis=1)))

    lines, path = ["a b c", "b c a", "c a b"] * 10, tmp_path / "model.safetensors"
    model = lm.train(Normalised, lines, valid=["a c b"], steps=5, output=path)
    loaded = lm.load(path, Normalised)
    assert loaded.norm.running_mean.all()
    assert loaded.evaluate(["b a c"]).loss == model.evaluate(["b a c"]).loss
