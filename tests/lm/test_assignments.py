"""The six assignments: their solutions are right, and their tests tell right from wrong."""

import ast
import functools
import math

import numpy as np
import pytest

import lm
import minigrad as mg
from lm.course.assignment import BEGIN, END, FOLDER, NAMES, find_assignment
from lm.course.checks import Check
from lm.course.grading import Grader, GradingOptions
from lm.course.importing import import_file
from tests.lm.planted import MISTAKES


@functools.cache
def solution(name):
    module, notes = import_file(FOLDER / name / f"{name}.py")
    assert notes == []
    return module


def with_mistakes(name, parts, path):
    source = find_assignment(name).solution.decode()
    for part in parts:
        right, wrong, _ = MISTAKES[name][part]
        assert source.count(right) == 1, right
        source = source.replace(right, wrong)
    path.write_text(source)
    return path


def assert_only_these_lose(grade, name, faulty):
    assert [part.name for part in grade.parts if part.score < part.max_score] == faulty
    for part in grade.parts:
        if part.name in faulty:
            assert MISTAKES[name][part.name][2] in part.feedback


@pytest.mark.parametrize("name", NAMES)
def test_planted_mistakes_lose_just_their_own_parts(name, tmp_path):
    """Every other part is wrong, so each right one has to outlive the mistakes before it."""
    grader = Grader(find_assignment(name), "7", GradingOptions(training=name == "ngrams"))
    assert grader.parts == list(MISTAKES[name])
    faulty = grader.parts[::-2][::-1]
    grade = grader.grade("", with_mistakes(name, faulty, tmp_path / "work.py"))
    assert_only_these_lose(grade, name, faulty)


@pytest.mark.parametrize(
    ("body", "shown", "hidden"),
    [
        ("for i in range(1, 3):\n  loss += x[i]\n dx = np.ones(3)", "range(1, 3)", "ones"),
        ("y = x + 0\n loss = y.mean()\n dx = 0 * y", "loss = y.mean()", "dx"),
    ],
)
def test_feedback_shows_the_lines_behind_a_wrong_loss(tmp_path, body, shown, hidden):
    def right(x):
        loss, dx = x.sum(), np.ones(3)
        return loss, dx

    (file := tmp_path / "total.py").write_text(
        f"import numpy as np\ndef total(x):\n loss = 0\n {body}\n return loss, dx\n"
    )
    answers, x = [], np.array([1.0, 2.0, 4.0])
    Check(answers, recording=True).forward(right, x)
    with pytest.raises(AssertionError, match=r"In total\(x=\[1, 2, 4\]\)") as error:
        Check(answers, recording=False).forward(import_file(file)[0].total, x)
    assert shown in str(error.value) and hidden not in str(error.value)


@pytest.mark.heavy
@pytest.mark.parametrize("name", NAMES)
def test_with_training(name, tmp_path):
    """The solution earns all, the handout nothing, and training outlives every other mistake."""
    earlier = list(MISTAKES[name])[:-1]
    (stubs := tmp_path / "stubs.py").write_bytes(find_assignment(name).stubs)
    paths = [stubs, FOLDER / name, with_mistakes(name, earlier, tmp_path / "work.py")]
    untouched, right, early = lm.grade(name, paths, seed=3).submissions
    assert untouched.score == 0 and right.score == right.max_score >= 20
    assert_only_these_lose(early, name, earlier)


@pytest.mark.parametrize("name", NAMES)
def test_no_line_of_the_solution_is_handed_out(name):
    assignment = find_assignment(name)
    blocks = [each.partition(END)[0] for each in assignment.solution.decode().split(BEGIN)[1:]]
    lines = {line.strip() for block in blocks for line in block.splitlines()}
    files = [assignment.stubs, assignment.files["README.md"], assignment.files[f"test_{name}.py"]]
    handout = {line.strip() for file in files for line in file.decode().splitlines()}
    shared = {line for line in lines & handout if len(line) > 12}
    assert shared <= {"out = z * h + (1 - z) * c"} and len(blocks) == len(MISTAKES[name])
    assert ast.parse(assignment.stubs) and assignment.stubs.isascii()  # any editor can save it


def close(ours, minigrads):
    np.testing.assert_allclose(ours, np.asarray(minigrads), rtol=1e-9, atol=1e-12)


def randn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def test_the_ngrams_solution_gives_the_worked_values():
    hw = solution("ngrams")
    counts = {("finished",): {"work": 10, "the": 8, "beautiful": 5, "gift": 3}}
    assert hw.add_k(counts, ("finished",), "work", 0, 7) == pytest.approx(5 / 13)
    assert hw.add_k(counts, ("finished",), "work", 1, 7) == pytest.approx(1 / 3)
    bigrams = hw.count([["a", "b", "a"], ["b"], ["a", "b"]], 2)
    assert bigrams[("a",)] == {"b": 2, "</s>": 1}
    lower = hw.continuation(bigrams)
    assert lower == pytest.approx({"a": 1 / 3, "b": 1 / 3, "</s>": 1 / 3})
    assert hw.kneser_ney(bigrams, lower, ("a",), "b", 0.5) == pytest.approx(1.5 / 3 + 1 / 9)
    assert hw.perplexity(lambda h, w: 1 / 2 if w == "a" else 1 / 8, [["a"]], 2) == pytest.approx(4)


def test_the_layers_of_the_solutions_agree_with_minigrads():
    backprop, cnn, rnn = map(solution, ["backprop", "cnn", "rnn"])
    x, h, W, U, b, xs = randn((2, 4), (2, 3), (3, 4, 3), (3, 3, 3), (3, 3), (2, 7, 4))
    close(backprop.sigmoid_forward(x)[0], mg.sigmoid(x))
    close(backprop.softmax_forward(x)[0], mg.softmax(x))
    close(backprop.cross_entropy(x, np.array([3, 0]))[0], mg.cross_entropy(x, np.array([3, 0])))
    close(cnn.conv1d_forward(xs, W, b[0], 2)[0], mg.conv1d(xs, W, b[0], padding="causal"))
    close(cnn.max_pool_forward(xs, 3, 2)[0], mg.max_pool1d(xs, 3, 2))
    close(cnn.avg_pool_forward(xs, 3, 2)[0], mg.avg_pool1d(xs, 3, 2))
    close(rnn.rnn_cell_forward(x, h, W[0], U[0], b[0])[0], mg.rnn_cell(x, h, W[0], U[0], b[0]))
    close(rnn.gru_forward(xs, h, W, U, b)[0], mg.gru(xs, h, W, U, b))


def test_the_bengio_solution_has_the_papers_size_and_starts_uniform():
    hw = solution("bengio")
    assert hw.count_parameters(18_000, 30, 50, 6, direct=True) == 4_165_550
    M, T, u = randn((5, 2), (4, 3), (3,))
    zeros = np.zeros((3, 5)), np.zeros(5), np.zeros((4, 5))
    loss, _ = hw.model_loss(M, T, u, *zeros, *hw.windows([1, 2], 3))
    assert loss == pytest.approx(math.log(5))


@pytest.mark.parametrize("rule", ["momentum", "adadelta", "adamw"])
def test_the_optimizers_solution_agrees_with_minigrads(rule):
    w, *grads = randn(3, 3, 3, 3)
    parameter, state = mg.nn.Parameter(mg.tensor(w.copy(), dtype="float64")), [0 * w, 0 * w]
    optimizer, step = {
        "momentum": (mg.optim.SGD([parameter], 0.1, 0.8), lambda t: (state[0], 0.1, 0.8)),
        "adadelta": (mg.optim.Adadelta([parameter]), lambda t: (*state, 0.9, 1e-6)),
        "adamw": (
            mg.optim.AdamW([parameter], 0.1, weight_decay=0.5),
            lambda t: (*state, t, 0.1, (0.9, 0.999), 1e-8, 0.5),
        ),
    }[rule]
    for t, g in enumerate(grads, start=1):
        w, *state = getattr(solution("optimizers"), rule)(w, g, *step(t))
        optimizer.zero_grad()
        (parameter * mg.tensor(g, dtype="float64")).sum().backward()
        optimizer.step()
    close(w, parameter.numpy())
