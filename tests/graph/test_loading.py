import os

import numpy as np
import onnx
import pytest

from camloom.errors import ArgumentError, ModelError
from camloom.graph import TensorSpec, exported_batch, inputs_of, load_model, outputs_of
from tests.graph.models import noise, parse, run


def small():
    return parse("(float[2,4] x) => (float[2,4] y) { y = Add(x, w) }", w=noise(4))


def problem(path):
    with pytest.raises(ModelError) as caught:
        load_model(path)
    assert str(path) in str(caught.value)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("name", ["a b [1] 100%: é.onnx", "model.json", "model.txtpb", "model.onnxtxt", "model"])
def test_any_file_name(name, tmp_path):
    (tmp_path / name).write_bytes(small().SerializeToString())
    assert load_model(tmp_path / name) == load_model(str(tmp_path / name)) == small()


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>Not found</html>", "is not ONNX"),
        (b"\n\x03abc", "is not ONNX"),
        (b"PK\x03\x04archive/data.pkl", "PyTorch checkpoint"),
    ],
)
def test_files_that_are_not_models(content, words, tmp_path):
    (tmp_path / "m.onnx").write_bytes(content)
    assert words in problem(tmp_path / "m.onnx")


def test_paths_that_are_not_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "loop").symlink_to("loop")
    assert "does not exist" in problem(tmp_path / "gone.onnx")
    assert "is a folder" in problem(tmp_path)
    assert "not a regular file" in problem(tmp_path / "pipe")
    assert "cannot be read" in problem(tmp_path / "loop")


def test_a_value_that_is_no_path():
    with pytest.raises(ArgumentError, match="bytes"):
        load_model(small().SerializeToString())


def test_a_cut_at_any_byte(tmp_path):
    model = small()
    del model.opset_import[1]
    content = model.SerializeToString()
    for length in range(1, len(content)):
        (tmp_path / "m.onnx").write_bytes(content[:length])
        assert "cut short" in problem(tmp_path / "m.onnx")


def test_external_data(tmp_path):
    path, weights = tmp_path / "m.onnx", tmp_path / "weights.bin"
    onnx.save(small(), path, save_as_external_data=True, location=weights.name, size_threshold=0)
    x = noise(2, 4)
    np.testing.assert_array_equal(run(load_model(path), x=x)[0], x + noise(4))
    with pytest.raises(ModelError, match="give the model's path"):
        load_model(onnx.load(path, load_external_data=False))
    weights.write_bytes(weights.read_bytes()[:8])
    assert '"weights.bin", which cannot be read' in problem(path)
    weights.unlink()
    assert '"weights.bin", which is missing' in problem(path)


def test_weights_listed_as_inputs_are_removed_from_a_copy():
    model = parse("(float[2,4] x, float[4] w) => (float[2,4] y) { y = Add(x, w) }", 8, w=noise(4))
    model.ir_version = 3
    before = model.SerializeToString()
    loaded = load_model(model)
    onnx.checker.check_model(loaded)
    assert [value.name for value in loaded.graph.input] == ["x"]
    assert model.SerializeToString() == before


def test_specs():
    (spec,) = inputs_of(parse("(uint8[batch,3,?,640] images) => (uint8[] y) { y = Identity(images) }"))
    assert spec == TensorSpec("images", np.dtype("uint8"), (None, 3, None, 640))
    assert str(spec) == "images uint8[batch,3,?,640]"


def test_missing_output_shapes_are_inferred():
    model = parse("(float[2,4] x) => (float[] y) { y = MatMul(x, w) }", w=noise(4, 7))
    assert outputs_of(model) == [TensorSpec("y", np.dtype("float32"), (2, 7))]


@pytest.mark.parametrize(
    ("inputs", "batch"),
    [("float[4,3] x", 4), ("float[N,3] x", None), ("float[2] gain, float[10,3,8,8] x", 10), ("float x", None)],
)
def test_exported_batch(inputs, batch):
    assert exported_batch(parse(f"({inputs}) => (float[] y) {{ y = Relu(x) }}")) == batch
