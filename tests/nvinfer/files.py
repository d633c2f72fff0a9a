"""Small DeepStream configs, and models whose answers are known."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

from camloom import Pipeline
from camloom.config import model_and_settings

DETECTOR = "onnx-file=model.onnx\nparse-bbox-func-name=NvDsInferParseYolo\ncluster-mode=2\n"


def config(folder, text, name="infer.txt", base=DETECTOR):
    (path := folder / name).write_text(f"[property]\n{base}{text}\n")
    return path


def settings(folder, text, base=DETECTOR, **given):
    return model_and_settings(config(folder, text, base=base), given)[1]


def saved(path, nodes, size, outputs, constants):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, ["batch", 3, *size])],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape]) for name, shape in outputs.items()],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def constant_model(path, outputs, size=(640, 640)):
    """It gives these arrays for any picture."""
    nodes = [
        helper.make_node("ReduceMean", ["input"], ["mean"], axes=[1, 2, 3], keepdims=0),
        helper.make_node("Mul", ["mean", "zero"], ["nothing"]),
    ]
    constants = {"zero": np.float32(0)}
    for name, array in outputs.items():
        constants |= {f"{name} values": np.asarray(array, "f4")[None], f"{name} axes": np.arange(np.ndim(array)) + 1}
        nodes.append(helper.make_node("Unsqueeze", ["nothing", f"{name} axes"], [f"{name} base"]))
        nodes.append(helper.make_node("Add", [f"{name} base", f"{name} values"], [name]))
    return saved(path, nodes, size, {name: np.shape(array) for name, array in outputs.items()}, constants)


def rows_model(path, rows):
    """DeepStream-Yolo's layout: x1, y1, x2, y2, score and class, for every anchor."""
    table = np.zeros((1200, 6))
    table[: len(rows)] = rows
    return constant_model(path, {"output": table})


def means_model(path, size=(8, 8)):
    """Its three classes' scores are the input's channels' means."""
    node = helper.make_node("ReduceMean", ["input"], ["means"], axes=[2, 3], keepdims=0)
    return saved(path, [node], size, {"means": (3,)}, {})


def picture(folder, width=640, height=640, colour=(110, 120, 130)):
    Image.new("RGB", (width, height), colour).save(path := folder / "picture.png")
    return path


def objects(model, source, device="cpu", **given):
    with Pipeline(model, cameras=[source], device=device, compile=False, **given) as pipeline:
        (frame,) = pipeline
    return frame.objects
