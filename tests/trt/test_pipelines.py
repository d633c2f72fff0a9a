"""Plans and plugin libraries as they reach a pipeline: from Ultralytics, from a config, and from DeepStream's files."""

import json
from contextlib import ExitStack

import numpy as np
import onnx
import pytest

from camloom import Engine
from camloom.cluster.bundle import Packer
from camloom.config import model_and_settings
from camloom.config.deepstream.importing import import_files
from camloom.config.settings import make_settings
from camloom.engine.backends.tensorrt import cache, library
from camloom.engine.backends.tensorrt.building import Piece
from camloom.engine.backends.tensorrt.building import build as build_piece
from camloom.errors import ArgumentError, ModelError
from camloom.pipeline.model.loading import Loader
from tests.nvinfer.files import config, rows_model
from tests.trt.networks import build, plain
from tests.trt.test_plans import compiled


@pytest.fixture
def load(host_trt):
    """A pipeline's model, up to its engine."""
    with ExitStack() as resources:

        def load(model, **given):
            model, settings = model_and_settings(str(model), given)
            loader = Loader(model, settings, resources)
            return loader.model, loader.build(1)

        yield load


def detector(folder, plugin=False):
    model = onnx.load(rows_model(folder / "model.onnx", [(10, 10, 50, 50, 0.5, 1)]))
    if plugin:
        model.graph.node.insert(0, onnx.helper.make_node("Twice", ["input"], ["twice"]))
        model.graph.node[1].input[0] = "twice"
        onnx.save(model, folder / "model.onnx")
    return model


def free_plan(folder, metadata=None):
    model = detector(folder)
    for axis, name in ((2, "height"), (3, "width")):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = name
    shapes = {"input": ((1, 3, 32, 32), (2, 3, 64, 96), (4, 3, 128, 128))}
    plan = build_piece(library.load(), Piece(model.SerializeToString(), shapes, ["output"]))
    front = json.dumps(metadata).encode()
    (folder / "model.onnx").unlink()
    (path := folder / "model.engine").write_bytes(len(front).to_bytes(4, "little") + front + plan if metadata else plan)
    return path


def test_ultralytics_metadata_names_the_classes_and_the_size(load, tmp_path):
    metadata = {"task": "detect", "imgsz": [96, 128], "names": {0: "helmet", 1: "Füße"}}
    model, engine = load(free_plan(tmp_path, metadata), trust=True)
    assert model.classes.labels == metadata["names"] and str(engine.inputs[0]) == "input float32[batch,3,96,128]"


def test_a_plan_with_a_free_height_and_width(load, tmp_path):
    path = free_plan(tmp_path)
    for given, size in ((None, (64, 96)), (128, (128, 128))):
        _, engine = load(path, trust=True, input_size=given)
        assert engine.inputs[0].shape == (None, 3, *size) and engine.batch == (1, 2, 4)
        assert engine.run({"input": np.zeros((3, 3, *size), np.float32)})["output"].shape == (3, 1200, 6)
    with pytest.raises(ArgumentError, match=r"input_size is \[640, 640\], but .* takes \[32, 32\] to \[128, 128\]"):
        load(path, trust=True, input_size=640)


@pytest.mark.parametrize(("is_rtx", "maker"), [(True, "TensorRT-RTX"), (False, "TensorRT")])
def test_the_other_librarys_plan(install, tmp_path, is_rtx, maker):
    install("cpu", is_rtx)
    build(plain()).export_plan(tmp_path / "model.plan")
    install("cpu", not is_rtx)
    with pytest.raises(ModelError, match=f"was built by {maker}, which"):
        Engine.load(tmp_path / "model.plan", trust=True)


def test_the_mark_of_a_real_rtx_plan(rtx):
    model = plain().to_onnx()
    assert build_piece(rtx, Piece(model.SerializeToString(), {"x": ((1, 6), (2, 6), (4, 6))}, ["y"]))[:4] == b"vtrt"


def test_custom_lib_path_is_loaded_for_a_plan(load, tmp_path):
    free_plan(tmp_path)
    compiled(tmp_path / "libmyplugins.so", "int one;")
    path = config(
        tmp_path, "model-engine-file=model.engine\ncustom-lib-path=libmyplugins.so", base="network-type=100\n"
    )
    with pytest.raises(ModelError, match="trust"):
        load(path)
    assert not cache._LOADED
    load(path, trust=True)
    assert len(cache._LOADED) == 1
    import_files([path], {}, tmp_path / "pipeline.yaml")
    assert "libmyplugins.so" in (text := (tmp_path / "pipeline.yaml").read_text()) and f" {tmp_path}/lib" not in text


def test_custom_lib_path_is_loaded_only_for_a_graph_that_needs_it(load, host_trt, tmp_path, caplog):
    host_trt.foreign["Twice"] = lambda x: x * 2
    library_path = compiled(tmp_path / "libmyplugins.so", "int one;")
    path = config(tmp_path, "custom-lib-path=libmyplugins.so")
    detector(tmp_path)
    assert model_and_settings(str(path), {"backend": "tensorrt"})[1].plugins is None
    detector(tmp_path, plugin=True)
    assert model_and_settings(str(path), {})[1].plugins is None and "with --backend tensorrt" in caplog.text
    assert load(path, backend="tensorrt", precision="fp32", batch=2)[1].backend == "tensorrt" and cache._LOADED
    with pytest.raises(ArgumentError, match="needs the tensorrt back end"):
        load(tmp_path / "model.onnx", plugins=library_path)


def test_plugins_travel_to_a_worker(tmp_path):
    (tmp_path / "a.so").write_bytes(b"code")
    (worker := tmp_path / "worker").mkdir()
    bundle = Packer().pack(detector(tmp_path), make_settings({"plugins": tmp_path / "a.so"}))
    sent, (copy,) = bundle.unpack(worker)["plugins"], worker.glob("*/a.so")
    assert sent == [str(copy)]
    assert copy.read_bytes() == b"code"
