"""Making tensors, getting values out of them, saving them, and the wording of errors."""

import os
import re

import numpy as np
import pytest

import minigrad as mg
from tests.minigrad.helpers import assert_close, leaf, normal


@pytest.mark.parametrize(
    "data, options, dtype",
    [
        (1.5, {}, np.float32),
        ([1, 2], {}, np.int64),
        ([1, 2], {"requires_grad": True}, np.float32),
        ([True], {}, bool),
        (np.ones(2), {}, np.float64),
        (np.ones(2, ">f4"), {"requires_grad": True}, np.float32),
        ([0.1], {"dtype": np.float64}, np.float64),
    ],
)
def test_the_dtype_of_a_new_tensor(data, options, dtype):
    x = mg.tensor(data, **options)
    assert x.dtype == dtype and (x.numpy() == np.array(data, dtype)).all()


@pytest.mark.parametrize("data", ["text", [1j], [None]])
def test_only_real_numbers_make_a_tensor(data):
    with pytest.raises(TypeError, match="real numbers"):
        mg.tensor(data)


def test_integers_and_plain_numbers_do_not_widen_float32():
    x = mg.tensor([1.0, 2.0])
    results = [x * np.arange(2), x / mg.tensor([1, 2]), x + np.float64(1), mg.tensor([1, 2]) / 2]
    assert [result.dtype for result in results] == [np.float32] * 4


def test_a_single_number_converts_and_formats():
    x = mg.tensor([[2.5]], requires_grad=True, name="x", device="cpu")
    assert (x.item(), float(x), int(x), bool(x), f"{x:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert repr(x) == "tensor([[2.5]], name='x', requires_grad=True)"
    assert repr(x[0] * 2) == "tensor([5.], op=multiply)"
    with pytest.raises(ValueError, match=r"shape \(2,\) is not a single number"):
        bool(mg.ones(2))


def test_argmax_and_comparisons_are_outside_the_graph():
    x = leaf([[1, 3, 3], [2, 0, 1]])
    assert x.argmax(axis=1).tolist() == [1, 0] and mg.argmax(x).item() == 1
    chosen = ((x > 1) & ~(x == 3)) | (x <= 0)
    assert chosen.tolist() == [[False, False, False], [True, True, False]]
    assert not chosen.requires_grad and not x.argmax().requires_grad


def test_sizes_may_be_numpys_integers():
    x, two = leaf(normal(4, 2)), np.int64(2)
    assert [part.shape for part in mg.split(x, two)] == [(2, 2), (2, 2)]
    assert mg.max_pool1d(x.reshape(1, -1, two), two).shape == (1, 2, 2)


def ones(*shape):
    return mg.ones(shape, requires_grad=True)


@pytest.mark.parametrize(
    "mistake, words",
    [
        (lambda: ones(2, 3) + ones(4), ["add", "(2, 3)", "(4,)"]),
        (lambda: ones(2, 3) @ ones(4, 5), ["matmul", "(2, 3)", "(4, 5)"]),
        (lambda: ones() @ ones(4), ["matmul", "()", "(4,)"]),
        (lambda: mg.affine(ones(2, 3), ones(4, 5)), ["affine", "(2, 3)", "(4, 5)"]),
        (lambda: mg.affine(ones(2, 3), ones(3, 1), ones(2)), ["affine", "(3, 1)", "(2,)"]),
        (lambda: ones(2, 3).reshape(4), ["reshape", "(2, 3)"]),
        (lambda: ones(2, 3).sum(axis=2), ["sum", "(2, 3)"]),
        (lambda: ones(2, 3)[2], ["getitem", "(2, 3)"]),
        (lambda: mg.concatenate([ones(2, 3), ones(2, 4)]), ["concatenate", "(2, 3)", "(2, 4)"]),
        (lambda: mg.stack([ones(2), ones(3)]), ["stack", "(2,)", "(3,)"]),
        (lambda: mg.split(ones(5), 2), ["split", "(5,)"]),
        (lambda: mg.pad(ones(5), -1), ["pad", "(5,)"]),
        (lambda: mg.maxout(ones(5), 2), ["maxout", "(5,)"]),
        (lambda: mg.embedding(ones(5, 2), [0.5]), ["embedding", "(5, 2)", "integers"]),
        (lambda: mg.embedding(ones(2, 2), [True, False]), ["embedding", "integers"]),
        (lambda: mg.cross_entropy(ones(2, 3), [[0], [1]]), ["cross_entropy", "(2, 3)", "(2, 1)"]),
        (lambda: mg.cross_entropy(ones(0, 3), []), ["cross_entropy", "no targets"]),
        (lambda: mg.cross_entropy(ones(3), 0, "max"), ["cross_entropy", "'max'"]),
        (lambda: mg.affine_cross_entropy(ones(3), ones(4, 5), None, 0), ["(3,)", "(4, 5)"]),
        (lambda: mg.layer_norm(ones(2, 3), ones(2)), ["layer_norm", "(2, 3)", "(2,)"]),
        (lambda: mg.conv1d(ones(1, 4, 2), ones(3, 5, 1)), ["conv1d", "(1, 4, 2)", "(3, 5, 1)"]),
        (lambda: mg.conv1d(ones(1, 4, 2), ones(3, 2, 1), padding="full"), ["conv1d", "'full'"]),
        (lambda: mg.max_pool1d(ones(4, 2), 2), ["max_pool1d", "(4, 2)"]),
        (lambda: mg.avg_pool1d(ones(1, 4, 2), 2, padding=2), ["avg_pool1d", "padding 2"]),
        (lambda: mg.nn.GRU(3, 4)(ones(1, 5, 2)), ["gru", "(1, 5, 2)", "(3, 3, 4)"]),
        (lambda: mg.dropout(ones(2), 1.5), ["dropout", "1.5"]),
        (lambda: ones(2).backward(), ["backward", "(2,)"]),
        (lambda: ones(2).backward([1.0]), ["backward", "(1,)", "(2,)"]),
        (lambda: mg.ones(1).backward(), ["backward", "requires_grad"]),
        (lambda: mg.set_device("gpu"), ['"cuda"', "'gpu'"]),
    ],
)
def test_an_error_names_the_op_and_the_shapes(mistake, words):
    with pytest.raises((ValueError, IndexError, TypeError, mg.GraphError)) as caught:
        mistake()
    assert [word for word in words if word not in str(caught.value)] == []


def test_tensors_come_back_from_a_file_as_they_were(tmp_path):
    saved = {
        "transposed": leaf(normal(2, 3)).T,
        "number": mg.tensor(1.5),
        "ids é/1": np.arange(6, dtype=np.int32)[::-2],
        "mask": np.array([True, False]),
        "empty": np.zeros((0, 2), np.float32),
        "big-endian": np.arange(3, dtype=">f4"),
    }
    mg.save(saved, tmp_path / "a.safetensors", metadata={"note": "é"})
    loaded = mg.load(str(tmp_path / "a.safetensors"))
    assert loaded.keys() == saved.keys() and os.listdir(tmp_path) == ["a.safetensors"]
    for name, values in saved.items():
        assert loaded[name].dtype.name == values.dtype.name and not loaded[name].requires_grad
        assert (loaded[name].shape, loaded[name].tolist()) == (values.shape, values.tolist())


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_save_that_fails_keeps_the_old_file(tmp_path, monkeypatch, error):
    def fail(descriptor):
        raise error

    path = tmp_path / "weights"
    mg.save({"w": mg.ones(2)}, path)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(error)):
        mg.save({"w": mg.zeros(2)}, path)
    assert_close(mg.load(path)["w"], [1, 1])
    assert os.listdir(tmp_path) == ["weights"]


@pytest.mark.parametrize("kept", [0, 4, 20, -1])
def test_a_file_cut_short_is_refused_by_name(tmp_path, kept):
    path = tmp_path / "weights"
    mg.save({"w": mg.ones(2)}, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ValueError, match=re.escape(f"{path} is damaged")):
        mg.load(path)
