"""Two real MPI ranks, on this machine, against one process.

The variable MPIEXEC may name the launcher, which is MPICH's or Open MPI's.
"""

import importlib.util
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import lm
from lm.cli import main
from lm.training.processes import outlasting_launcher
from tests.lm import on_ranks

BESIDE = Path(sys.executable).parent  # where the mpich wheel puts its own
MPIEXEC = os.getenv("MPIEXEC") or shutil.which("mpiexec", path=BESIDE) or shutil.which("mpiexec")
OPEN_MPI = bool(MPIEXEC) and Path(MPIEXEC).with_name("ompi_info").exists()
KILLED = "(Killed)" if OPEN_MPI else "BAD TERMINATION"
LM = ["-m", "lm", "train"]

pytestmark = pytest.mark.heavy


def start(folder, *words):
    if not os.getenv("MPIEXEC"):
        if not (MPIEXEC and importlib.util.find_spec("mpi4py")):
            pytest.skip("needs the extra mpi")
        if OPEN_MPI and os.geteuid() == 0:
            pytest.skip("Open MPI refuses to run as root")
    env = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    env |= {"FI_TCP_IFACE": "lo", "UCX_TLS": "self,sm", "MPIEXEC_TIMEOUT": "300"}
    env["PYTHONPATH"] = str(Path(__file__).parents[2])
    local = "--oversubscribe --mca pml ob1 --mca btl self,sm" if OPEN_MPI else "-iface lo"
    command = [MPIEXEC, *local.split(), "-n", "2", sys.executable, *words]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=folder, env=env, text=True, **pipes)


def run(folder, *words):
    job = start(folder, *words)
    out, err = job.communicate()
    assert not re.search("timed out|time limit", (out + err).lower())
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
    return [json.loads((folder / f"rank{rank}.json").read_text()) for rank in (0, 1)]


@pytest.fixture(autouse=True)
def inside(folder, monkeypatch):
    monkeypatch.chdir(folder)


def assert_same_weights(model, other, tolerance=2e-5):
    for name, w in model.named_parameters():
        np.testing.assert_allclose(w.numpy(), other.arrays()[name], rtol=0, atol=tolerance)


@pytest.mark.parametrize("case", on_ranks.CASES)
def test_two_ranks_give_the_weights_of_one(case, trained):
    two, one = lm.load(f"{case}.safetensors", [on_ranks.Normed]), on_ranks.train(case)
    assert_same_weights(two, one)
    assert two.history[-1]["train_loss"] == pytest.approx(one.history[-1]["train_loss"], rel=1e-5)
    first, second = two.record["tokens_per_rank"]
    assert first + second == one.record["tokens"]
    assert first > second and (second == 0) == (case == "one row")


def test_a_signal_to_one_rank_stops_all_and_they_resume(trained):
    resumed, whole = lm.load("resumed.safetensors"), lm.load("whole.safetensors")
    assert_same_weights(resumed, whole, tolerance=0)
    assert resumed.record["tokens_per_rank"] == whole.record["tokens_per_rank"] == [1440, 960]


@pytest.mark.parametrize("case", ["stream", "lines", "attention"])
def test_one_process_resumes_what_two_began(case, trained):
    path = f"half {case}.safetensors"
    assert lm.load(path).record["steps"] == 5
    assert_same_weights(on_ranks.train(case, output=path, resume=True), on_ranks.train(case))


def test_ranks_drop_different_units(trained):
    assert (np.load("mask0.npy") != np.load("mask1.npy")).any()


def test_ranks_run_both_halves_of_every_step_compiled(trained, device):
    if device != "cpu" or not importlib.util.find_spec("llvmlite"):
        pytest.skip("needs the compiler for the CPU")
    assert [rank["compiled calls"] for rank in trained] == [[420, 420, 120, 120]] * 2


def test_ranks_have_the_same_buffers(trained):
    first, second = (rank["running mean"] for rank in trained)
    assert first == second and any(first)


def test_ranks_share_the_cores(trained):
    for rank in trained:
        assert rank["threads"] == {"unbound": 4, "bound": 4, "limited": 3, "crowded": 1}


def test_each_rank_takes_a_gpu(trained):
    assert [rank["gpus"] for rank in trained] == [[0, 0], [1, 0]]


@pytest.mark.parametrize("name", ["SIGUSR1"] if OPEN_MPI else ["SIGINT", "SIGTERM", "SIGUSR1"])
def test_a_signal_to_mpiexec_saves_and_reports_once(name, folder):
    words = f"gru text.txt --minutes 1 --batch 4 --json -o {name}.safetensors"
    job = start(folder, *LM, *words.split())
    next(line for line in job.stderr if "step" in line)
    job.send_signal(getattr(signal, name))
    out, err = job.communicate()
    (report,) = [json.loads(line) for line in out.splitlines() if line.startswith("{")]
    assert err.count("add --resume") == 1
    assert sum(report["tokens_per_rank"]) == report["tokens"]
    assert lm.load(report["file"]).record["steps"] == report["steps"]


KILLED_IN_A_SAVE = """
import os, signal, time
from lm.models.base import ModelFile
from lm.training import train_together

mpirun, rank, write = os.getppid(), os.getpid(), ModelFile.write

def slowly(file, path):
    os.kill(mpirun, signal.SIGTERM)
    while rank in (os.getpid(), os.getppid()):  # until the rank is dead
        time.sleep(0.01)
    write(file, path)

ModelFile.write = slowly
train_together("gru", "text.txt", output="killed.safetensors")
"""


@pytest.mark.skipif(not OPEN_MPI, reason="only Open MPI kills its ranks")
def test_a_save_outlasts_the_ranks(folder):
    status, _, err = run(folder, "-c", KILLED_IN_A_SAVE)
    for _ in range(3000):
        if not Path("killed.safetensors").exists():
            time.sleep(0.01)
    assert status != 0 and lm.load("killed.safetensors").record["steps"] == 1, err


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_an_error_in_such_a_save_is_raised(monkeypatch):
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    outlasting_launcher(lambda: Path("writer").write_text(str(os.getpid())))
    assert int(Path("writer").read_text()) != os.getpid()
    with pytest.raises(FileNotFoundError):
        outlasting_launcher(Path("no/folder").touch)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["gru", "missing.txt"], "missing.txt is neither"),
        (["ngram", "text.txt"], "without mpiexec"),
        (["rnn", "text.txt", "--optimizer", "sgd", "--lr", "1e9", "--clip", "0"], "diverged"),
        ([f"{on_ranks.__file__}:Probe", "text.txt", "--order", "3"], "failed: no room"),
        ([f"{on_ranks.__file__}:Probe", "text.txt", "--order", "4"], KILLED),
    ],
)
def test_a_failure_ends_the_job_with_one_message(words, message, folder):
    status, out, err = run(folder, *LM, *words)
    assert status != 0 and (out + err).count(message) == 1 and "Traceback" not in err


def test_a_rank_that_never_joins_does_not_hang_the_job(folder):
    program = (
        "import os; from lm.training.mpi import launch; launch.JOIN_SECONDS = 1\n"
        "rank = os.getenv('PMI_RANK') or os.getenv('PMIX_RANK')\n"
        "rank == '0' and launch.train_together('gru', 'text.txt')"
    )
    status, out, err = run(folder, "-c", program)
    assert status != 0 and re.search("Alarm clock|improperly", out + err)


@pytest.mark.parametrize("library", ["missing", BESIDE.parent / "lib"], ids=["none", "MPICH"])
def test_with_no_library_to_match_open_mpi_one_line_says_what_to_do(library):
    pytest.importorskip("mpi4py")
    env = {"OMPI_COMM_WORLD_SIZE": "2", "PMIX_RANK": "0", "MPI4PY_LIBMPI": str(library)}
    if library != "missing" and not list(library.glob("libmpi.*12*")):
        pytest.skip("needs the mpich wheel")
    command = [sys.executable, *LM, "gru", "text.txt"]
    job = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    (line,) = job.stderr.splitlines()
    assert job.returncode == 1 and "Set MPI4PY_LIBMPI" in line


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
