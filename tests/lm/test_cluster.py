"""Two real MPI ranks, on loopback, against one process."""

import importlib.util
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lm
from lm.cli import main
from lm.training.mpi import launch
from tests.lm import on_ranks

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent)  # from the mpich wheel
LM = ["-m", "lm", "train"]


def start(folder, *words):
    if not (MPIEXEC and importlib.util.find_spec("mpi4py")):
        pytest.skip("needs the extra mpi")
    env = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    env |= {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm", "MPIEXEC_TIMEOUT": "120"}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    command = [MPIEXEC, "-iface", "lo", "-n", "2", sys.executable, *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes)


def run(folder, *words):
    job = start(folder, *words)
    out, err = job.communicate()
    assert "timed out" not in (out + err).lower()
    return job.returncode, out, err


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("ranks"), random.Random(0)
    lines = [" ".join(rng.choices("aaabbcdefg", k=rng.choice([1, 2, 5, 20]))) for _ in range(40)]
    (folder / "text.txt").write_text("\n".join(lines))
    return folder


@pytest.fixture(scope="module")
def trained(folder, request):
    status, _, err = run(folder, on_ranks.__file__, request.config.getoption("device"))
    assert status == 0, err
    return folder


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_same_weights(model, other, tolerance=2e-5):
    for name, array in model.arrays().items():
        np.testing.assert_allclose(array, other.arrays()[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", on_ranks.CASES)
def test_two_ranks_give_the_weights_of_one(case, trained):
    two, one = lm.load(f"{case}.safetensors"), on_ranks.train(case)
    assert_same_weights(two, one)
    assert two.history[-1]["train_loss"] == pytest.approx(one.history[-1]["train_loss"], rel=1e-5)
    first, second = two.record["tokens_per_rank"]
    assert first + second == one.record["tokens"]
    assert first > second and (second == 0) == (case == "one row")


def test_a_signal_to_one_rank_stops_all_and_they_resume(trained):
    resumed, whole = lm.load("resumed.safetensors"), lm.load("whole.safetensors")
    assert_same_weights(resumed, whole, tolerance=0)
    assert resumed.record["tokens_per_rank"] == whole.record["tokens_per_rank"] == [120, 80]


@pytest.mark.parametrize("case", ["stream", "lines", "attention"])
def test_one_process_resumes_what_two_began(case, trained):
    path = f"half {case}.safetensors"
    assert lm.load(path).record["steps"] == 5
    assert_same_weights(on_ranks.train(case, output=path, resume=True), on_ranks.train(case))


def test_ranks_drop_different_units(trained):
    assert (np.load("mask0.npy") != np.load("mask1.npy")).any()


def test_ranks_share_the_cores(trained):
    assert sum(int(Path(f"threads{rank}").read_text()) for rank in (0, 1)) <= max(os.cpu_count(), 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_mpiexec_saves_and_reports_once(number, folder):
    words = f"gru text.txt --minutes 1 --batch 4 --json -o {number.name}.safetensors"
    job = start(folder, *LM, *words.split())
    next(line for line in job.stderr if "step" in line)
    job.send_signal(number)
    out, err = job.communicate()
    (report,) = [json.loads(line) for line in out.splitlines() if line.startswith("{")]
    assert err.count("add --resume") == 1
    assert sum(report["tokens_per_rank"]) == report["tokens"]
    assert lm.load(report["file"]).record["steps"] == report["steps"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gru", "missing.txt"], "missing.txt is neither"),
        (["ngram", "text.txt"], "without mpiexec"),
        (["rnn", "text.txt", "--optimizer", "sgd", "--lr", "1e9", "--clip", "0"], "diverged"),
        ([f"{on_ranks.__file__}:Probe", "text.txt", "--order", "3"], "failed: no room"),
        ([f"{on_ranks.__file__}:Probe", "text.txt", "--order", "4"], "BAD TERMINATION"),
    ],
)
def test_a_failure_ends_the_job_with_one_message(words, message, folder):
    status, out, err = run(folder, *LM, *words)
    assert status != 0 and (out + err).count(message) == 1 and "Traceback" not in err


def test_a_rank_that_never_joins_does_not_hang_the_job(folder):
    program = (
        "import os; from lm.training.mpi import launch; launch.JOIN_SECONDS = 1\n"
        "os.environ['PMI_RANK'] == '0' and launch.train_together('gru', 'text.txt')"
    )
    status, out, _ = run(folder, "-c", program)
    assert status != 0 and "Alarm clock" in out


def test_without_the_extra_nothing_is_trained(monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", "4")
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert main(["train", "gru", "text.txt", "-o", "never.safetensors"]) == 1
    assert "minigrad-lm[mpi]" in capsys.readouterr().err
    assert not Path("never.safetensors").exists()


@pytest.mark.parametrize("size", ["", "1"])
def test_one_process_needs_no_mpi(size, monkeypatch, capsys):
    monkeypatch.setenv("PMI_SIZE", size)
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    assert main(["train", "rnn", "text.txt", "--steps", "1", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report.get("tokens_per_rank") == ([report["tokens"]] if size else None)


@pytest.mark.parametrize(("listed", "taken"), [(None, "3"), ("4,5", "5"), ("0", "0")])
def test_each_rank_takes_a_gpu(listed, taken, monkeypatch):
    env = {"MPI_LOCALRANKID": "3"} | ({"CUDA_VISIBLE_DEVICES": listed} if listed else {})
    monkeypatch.setattr(os, "environ", env)
    launch.take_gpu()
    assert env["CUDA_VISIBLE_DEVICES"] == taken
