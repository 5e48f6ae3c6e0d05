"""`lm homework` and `lm grade`, on a small assignment of an instructor's own."""

import csv
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

import lm
from lm.cli import main
from lm.course.assignment import find_assignment
from lm.course.grades import Grade, Grades, PartGrade
from lm.course.grading import Grader, GradingOptions
from lm.course.submissions import names_of, read_submission

SOLUTION = """\
import numpy as np


def squash(x):
    # BEGIN SOLUTION
    return np.tanh(x)
    # END SOLUTION


def double(x):
    # BEGIN SOLUTION
    return 2 * x
    # END SOLUTION


def both(x):
    # BEGIN SOLUTION
    return double(squash(x))
    # END SOLUTION
"""
TESTS = """\
from lm.course import part

pytest_plugins = "lm.course.plugin"


@part("squash", points=1)
def test_squash(hw, check, rng):
    check.result(hw.squash, rng.randn(3))


@part("double", points=2)
def test_double(hw, check, rng):
    check.result(hw.double, rng.randn(3))


@part("both", points=4)
def test_both(hw, check, rng):
    check.result(hw.both, rng.randn(3))
"""
PARTS = ["squash", "double", "both"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def squashing(*lines):
    return SOLUTION.replace("return np.tanh(x)", "\n    ".join(lines))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    files = {"tiny.py": SOLUTION, "test_tiny.py": TESTS, "text.txt": "", "data/a.txt": "a"}
    return write(tmp_path_factory.mktemp("tiny"), files | {"old.py": SOLUTION, "grades.csv": ""})


@pytest.fixture(scope="module")
def grader(tiny):
    return Grader(find_assignment(tiny), "0", GradingOptions(timeout=1, memory=300))


@pytest.fixture
def grade(grader, tmp_path):
    return lambda source: grader.grade("", write(tmp_path, {"tiny.py": source}))


def test_a_handout_runs_under_plain_pytest_and_holds_nothing_else(tiny, tmp_path):
    files = [path.relative_to(tmp_path).as_posix() for path in lm.homework(tiny, tmp_path)]
    assert set(files) == {"tiny.py", "test_tiny.py", "README.md", "answers.json"} | {
        "text.txt",
        "data/a.txt",
    }
    assert not any(b"tanh" in (data or b"") for data in contents(tmp_path).values())
    stubs = (tmp_path / "tiny.py").read_text()
    write(tmp_path, {"tiny.py": stubs.replace("raise NotImplementedError", "return np.tanh(x)", 1)})
    printed = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"1/7" in printed.stdout and b"double is not written yet (line 9)" in printed.stdout


def test_an_instructors_folder_runs_under_pytest_with_the_built_in_text(tmp_path):
    reads = "\n@part('both', points=1)\ndef test_text(text):\n    assert text.V > 26\n"
    write(tmp_path, {"tiny.py": SOLUTION, "test_tiny.py": TESTS + reads})
    printed = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, capture_output=True)
    assert b"8/8" in printed.stdout


@pytest.mark.parametrize("solution", [False, True])
def test_homework_never_overwrites(tiny, tmp_path, solution):
    before = contents(write(tmp_path, {"tiny.py": "# a week's work"}))
    with pytest.raises(lm.UserError, match=r"tiny\.py already exists"):
        lm.homework(tiny, tmp_path, solution)
    assert contents(tmp_path) == before


def test_the_instructors_folder_is_an_assignment_itself(tmp_path):
    lm.homework("rnn", tmp_path, solution=True)
    assert find_assignment(tmp_path) == find_assignment("rnn")


def test_a_changed_assignment_is_not_taken_for_the_built_in_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lm.homework("rnn", "rnn", solution=True)
    assert find_assignment("rnn") == find_assignment("./rnn")
    write(tmp_path, {"rnn/text.txt": "my own text"})
    with pytest.raises(lm.UserError, match=r"Write \./rnn for the folder"):
        find_assignment("rnn")
    assert find_assignment("./rnn").files["text.txt"] == b"my own text"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# BEGIN SOLUTION", "# begin solution", "line 5: expected `# BEGIN SOLUTION`"),
        ("    # END SOLUTION\n", "", "expected `# END SOLUTION`"),
        ("SOLUTION", "", "must be the solution"),
    ],
)
def test_a_slip_in_a_marker_hands_nothing_out(tmp_path, old, new, message):
    write(tmp_path, {"tiny.py": SOLUTION.replace(old, new), "test_tiny.py": TESTS})
    with pytest.raises(lm.UserError, match=message):
        lm.homework(tmp_path, tmp_path / "handout")
    assert not (tmp_path / "handout").exists()


@pytest.mark.parametrize(
    ("tests", "message"),
    [(TESTS + "    assert 0\n", "does not pass its own tests"), ("import nowhere", "nowhere")],
)
def test_an_instructors_mistake_costs_no_student_a_point(tmp_path, tests, message):
    write(tmp_path, {"tiny.py": SOLUTION, "test_tiny.py": tests, "text.txt": ""})
    with pytest.raises(lm.UserError, match=message):
        lm.grade(tmp_path, tmp_path / "tiny.py")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["while True: print('x' * 999)"], "took more than 1 s.\nIt was last seen at:\n  tiny.py"),
        (["import os; os._exit(0)"], "ended Python, with status 0"),
        (["return b'x' * 2**29"], "memory"),
        (["return input()"], "can't answer input().)\n  tiny.py, line 6: return input()"),
        (["from minigrad import tanh as f", "return f(x)"], "write it yourself"),
    ],
)
def test_trouble_in_one_part_costs_that_part_alone(grade, lines, message):
    parts = grade(squashing(*lines)).parts
    assert [part.score for part in parts] == [0, 2, 4] and message in parts[0].feedback


def test_a_students_parts_may_agree_among_themselves(grade):
    """`both` needs this student's own `squash`, though another earlier part is wrong."""
    source = SOLUTION.replace("def squash(x)", "def squash(x, k=1)").replace("2 * x", "3 * x")
    source = source.replace("double(squash(x))", "2 * squash(x, k=1)")
    assert [part.score for part in grade(source).parts] == [1, 0, 4]


def test_trial_runs_at_import_cost_nothing(grade):
    source = SOLUTION.replace("def double", "name = input()\ndef double")
    result = grade(source + "import time\ntime.sleep(99)\n")
    assert result.score == 7
    assert "Line 10 failed, and was skipped" in result.notes[1]
    assert "Only what is above line 22 was graded" in result.notes[0]


def test_what_follows_an_exit_is_not_graded(grade):
    result = grade(SOLUTION.replace("def both", "raise SystemExit\ndef both"))
    assert result.score == 3 and "both is not defined.\nLine 16 ended" in result.parts[2].feedback


def test_a_syntax_error_is_shown(grade):
    result = grade(SOLUTION.replace("2 * x", "2 * (x"))
    assert result.score == 0 and "tiny.py, line 12: return 2 * (x" in result.notes[0]


def test_no_child_process_is_left_running(grade, tmp_path):
    start = f"""
import subprocess, sys
sleep = [sys.executable, "-S", "-c", "import time; time.sleep(99)"]
pids = [subprocess.Popen(sleep, start_new_session=own).pid for own in (False, True)]
open({str(tmp_path / "pids")!r}, "w").write(str(pids))
"""
    assert grade(SOLUTION + start).score == 7
    pids = json.loads((tmp_path / "pids").read_text())
    children = [each for each in psutil.process_iter() if each.pid in pids]
    _, alive = psutil.wait_procs(children, timeout=0.5)
    assert [each for each in alive if each.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize(
    ("files", "chosen", "note"),
    [
        ({"a/b/tiny.py": 1, "__MACOSX/tiny.py": 2, ".ipynb_checkpoints/tiny.py": 3}, 1, None),
        ({"v/pyvenv.cfg": 1, "v/bin/tiny.py": 2, "a/b/tiny.py": 3}, 3, None),
        ({"tiny (1).py": 1, "tiny.py": "stubs"}, 1, "Graded 'tiny (1).py'."),
        ({"Tiny.py.txt": 1}, 1, "Graded 'Tiny.py.txt'."),
        ({"tiny.py": 1, "old/tiny.py": 2}, 1, "Graded 'tiny.py', and not 'old/tiny.py'."),
        ({"ann/tiny.py": 1, "bo/tiny.py": 2}, None, "unclear which to grade: 'ann/tiny.py', 'bo"),
        ({"essay.pdf": 1}, None, "There is no tiny.py"),
    ],
)
def test_the_students_file_is_found(tiny, tmp_path, files, chosen, note):
    assignment = find_assignment(tiny)
    texts = {n: assignment.stubs if n == "stubs" else f"{SOLUTION}# {n}" for n in files.values()}
    folder = write(tmp_path, {name: texts[n] for name, n in files.items()})
    found = read_submission(folder, assignment, PARTS)
    assert found.files.get("tiny.py") == (chosen and texts[chosen].encode())
    assert note in found.notes[0] if note else not found.notes


def test_a_class_is_graded_as_it_arrives(tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    spoiler = (
        "import os, sys\nsys.stdout.close()\nopen('tiny.py', 'w').close()\nos.remove(__file__)\n"
    )
    files = {
        "=1+1, Zoë.py": ("\ufeff" + SOLUTION + spoiler).replace("\n", "\r\n"),
        "bo/hw 1/tiny.py": squashing("from mine import helper", "return helper(x)"),
        "bo/hw 1/mine.py": "from numpy import tanh as helper",
        **{f"bo/hw 1/{name}.py": "raise SystemExit" for name in ("conftest", "numpy", "test_tiny")},
    }
    zipfile.ZipFile(write(tmp_path / "in", files) / "007.zip", "w").close()
    before, given = contents(tmp_path / "in"), ["in/bo", "in/=1+1, Zoë.py", "in/007.zip"]
    assert main(["grade", str(tiny), *given, "--json", "--csv", "a.csv", "--feedback", "out"]) == 0
    graded = json.loads(capsys.readouterr().out)["submissions"]
    assert [(each["path"], each["score"], each["max_score"]) for each in graded] == [
        (str(Path(path)), score, 7) for path, score in zip(given, [7, 7, 0], strict=True)
    ]
    rows = list(csv.DictReader(Path("a.csv").read_text("utf-8-sig").splitlines()))
    assert [row["name"] for row in rows] == ["bo", "'=1+1, Zoë.py", "'007.zip"]
    assert "007.zip is not a Python file" in Path("out/007.zip.txt").read_text("utf-8")
    assert contents(tmp_path / "in") == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("ngram a", "Did you mean ngrams?"),
        ("rnn a nobody", "there is no submission nobody"),
        ("rnn a --csv a/rnn.py --force", "is part of a submission"),
        ("rnn a --feedback out", "a.txt already exists"),
        ("rnn a a --gradescope results.json", "takes one submission"),
        ("rnn a --timeout 0", "--timeout must be above 0"),
    ],
)
def test_bad_commands_change_nothing(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    before = contents(write(tmp_path, {"a/rnn.py": "work", "out/a.txt": "sent"}))
    assert main(["grade", *words.split()]) and message in capsys.readouterr().err
    assert contents(tmp_path) == before


def test_names_are_what_tells_submissions_apart():
    paths = [Path("hw/mon/ann/rnn.py"), Path("hw/tue/ann"), Path("hw/tue/bo.py")]
    assert names_of(paths, "rnn.py") == ["mon/ann", "tue/ann", "tue/bo.py"]


def test_gradescopes_format_and_the_table():
    parts = [PartGrade("f", 1.5, 3, "<b>dW</b> is wrong"), PartGrade("g", 2, 2, "")]
    grade = Grade("\x1b[2J", "", parts, [])
    results = grade.to_gradescope()
    assert results["score"] == 3.5 and results["test_output_format"] == "text"
    assert results["tests"][0] == {
        "name": "f",
        "score": 1.5,
        "max_score": 3,
        "status": "failed",
        "output": "<b>dW</b> is wrong",
    }
    assert str(Grades("tiny", 0, [grade])).splitlines()[-1].split() == [r"\x1b[2J", "f", "3.5/5"]
    noted = Grade("bo", "", parts, ["Line 2 failed.\n  tiny.py, line 2: input()"])
    assert str(Grades("tiny", 0, [noted])).endswith("3.5/5\n\nbo: Line 2 failed.")
