"""Files that other programs wrote, and files that replace others."""

import json
import os
import struct
import tracemalloc

import numpy as np
import pytest
import safetensors.numpy

import minigrad as mg


def safetensors_file(path, dtype, shape, data):
    header = json.dumps({"w": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}})
    path.write_bytes(struct.pack("<Q", len(header)) + header.encode() + data)
    return path


def test_bfloat16_is_read_as_float32(tmp_path):
    data = struct.pack("<4H", 0x3F80, 0xC020, 0x3E20, 0x7F80)
    w = mg.load(safetensors_file(tmp_path / "w", "BF16", [2, 2], data))["w"]
    assert w.dtype == np.float32 and w.numpy().tolist() == [[1, -2.5], [0.15625, np.inf]]


def test_a_type_that_numpy_lacks_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match=r"w in .* is F8_E4M3"):
        mg.load(safetensors_file(tmp_path / "w", "F8_E4M3", [2], b"ab"))


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "u8", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_other_type_comes_back_as_it_was(tmp_path, dtype, shape):
    array = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    mg.save({"w": array}, tmp_path / "w")
    np.testing.assert_array_equal(mg.load(tmp_path / "w")["w"].numpy(), array, strict=True)


@pytest.mark.skipif(os.name == "nt", reason="POSIX modes")
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o666])
def test_a_replaced_file_keeps_its_mode(tmp_path, mode):
    path = tmp_path / "w"
    path.touch()
    path.chmod(mode)
    with mg.replacing(path) as scratch:
        scratch.write_text("new")
        assert not scratch.stat().st_mode & 0o777 & ~mode
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_the_bytes_are_those_that_the_library_writes(tmp_path):
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3)
    arrays = {"é": matrix.T, "a": matrix > 1, "t": np.array(7), "big": matrix.astype(">f4")}
    mg.save(arrays, tmp_path / "w", {"note": 'ü"\n'})
    dense = {name: np.asarray(x, x.dtype.newbyteorder("="), "C") for name, x in arrays.items()}
    assert (tmp_path / "w").read_bytes() == safetensors.numpy.save(dense, {"note": 'ü"\n'})


@pytest.mark.parametrize(
    ("arrays", "metadata"),
    [({"w": np.array(["a"])}, None), ({1: 1}, None), ({"__metadata__": 1}, None), ({}, {"n": 1})],
)
def test_what_could_not_be_read_back_is_not_written(tmp_path, arrays, metadata):
    with pytest.raises(TypeError, match=r"cannot hold|must be strings"):
        mg.save(arrays, tmp_path / "w", metadata)
    assert not os.listdir(tmp_path)


def test_saving_makes_no_copy(tmp_path):
    array = np.ones(1_000_000)
    tracemalloc.start()
    mg.save({"w": array}, tmp_path / "w")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < array.nbytes / 10
