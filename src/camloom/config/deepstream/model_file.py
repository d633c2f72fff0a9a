"""Which model an nvinfer config runs."""

import glob
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from camloom.config.deepstream.group import Group
from camloom.engine import Capability
from camloom.engine.choice import names_with
from camloom.engine.plugins import is_plan
from camloom.errors import CamloomError
from camloom.graph import load_model, outputs_of
from camloom.graph.precision import is_stored_in_half
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes
from camloom.ops.decode_yolo.layouts import usual_record_size

_INSTEAD = "name it as onnx-file, or pass it as --model beside the config"
_FOREIGN = {
    "tlt-encoded-model": "is an encrypted TAO model (.etlt), which only NVIDIA's tools open; export it as ONNX and",
    "custom-network-config": "describes a network that a C++ library builds, as Darknet's; export it as ONNX and",
    "proto-file": "describes a Caffe model, which camloom cannot run; convert it to ONNX and",
    "model-file": "is a Caffe model, which camloom cannot run; convert it to ONNX and",
    "uff-file": "is a UFF model, which camloom cannot run; export it from TensorFlow as ONNX and",
}
KEYS = ("onnx-file", "model-engine-file", *_FOREIGN)


def model_of(keys: Group, given: Mapping[str, Any]) -> Any:
    if "model" in given:
        keys.ignore("another model is given", *KEYS)
        return given["model"]
    if model := keys.path("onnx-file"):
        keys.ignore("the engine is built from the ONNX file", *KEYS[1:])
        return str(model)
    for key, advice in _FOREIGN.items():
        if keys.text(key):
            raise keys.refusal(key, f"{advice} {_INSTEAD}")
    engine = keys.path("model-engine-file")
    if model := _beside(keys.file, engine):
        keys.warn(None, f'names no ONNX file, so "{model}" is used; if that is the wrong one, {_INSTEAD}')
        return str(model)
    if engine and os.path.isfile(engine):  # noqa: PTH113 - it never raises
        keys.warn("model-engine-file", f"is all there is, and needs TensorRT; better export ONNX and {_INSTEAD}")
        return str(engine)
    raise keys.refusal(None, f"names no ONNX file, and there is not just one beside it; {_INSTEAD}")


def _beside(config: Path, engine: Path | None) -> Path | None:
    """The ONNX file that the engine is named after, or else the only one in the config's folder."""
    if engine:
        stem = re.sub(r"(\.onnx)?(_b\d+_\w+)?\.\w+$", "", engine.name[-255:])
        if os.path.isfile(source := engine.parent / f"{stem}.onnx"):  # noqa: PTH113
            return source
    folder = config.resolve().parent
    found = glob.glob("*.onnx", root_dir=folder)  # noqa: PTH207 - it skips hidden files, and never raises
    return folder / found[0] if len(found) == 1 else None


def engine_settings(keys: Group, graph: onnx.ModelProto | None) -> dict[str, Any]:
    mode = keys.integer("network-mode", 3, high=3)
    if mode == 1:
        keys.warn("network-mode", "asks for INT8, which camloom lacks; a GPU runs the model in fp16")
    # The other modes are what "auto" gives: fp16 on a GPU, and on the CPU what the model has.
    return {"precision": "fp32"} if mode == 0 and not (graph and is_stored_in_half(graph)) else {}


def plugin_settings(keys: Group, model: Any, graph: onnx.ModelProto | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The custom library holds a parser, which is never called, and perhaps plugins, without which nothing runs."""
    is_ready = isinstance(model, str | os.PathLike) and is_plan(Path(model))
    unknown = graph is not None and any(node.op_type not in registry.known() for node in custom_nodes(graph))
    if "plugins" in given or not (is_ready or unknown) or not (library := keys.path("custom-lib-path")):
        return {}
    if not is_ready and given.get("backend") not in (able := names_with(Capability.PLUGINS)):
        if not given.get("layers"):
            keys.warn("custom-lib-path", f"may hold the model's plugins; it is loaded with --backend {able[0]}")
        return {}
    if not os.path.isfile(library):  # noqa: PTH113
        keys.warn("custom-lib-path", "names no file; if the model has plugins, give their library with --plugins")
        return {}
    return {"plugins": [str(library)]}


def graph_of(model: Any) -> onnx.ModelProto | None:
    with suppress(CamloomError):  # loading it in earnest says what is wrong
        return load_model(model)
    return None


def classifies(graph: onnx.ModelProto) -> bool:
    """Whether each output is a list of scores, and none a tensorrtx buffer."""
    shapes = [spec.shape for spec in outputs_of(graph)]
    return all(len(x) > 1 and set(x[2:]) <= {1} and not usual_record_size(x[1] or 0) for x in shapes)
