"""Reading and writing an ONNX model, with a one-line reason for each way a file can fail to be one."""

import copy
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import onnx
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from camloom.errors import ArgumentError, ModelError, one_line
from camloom.files import saving
from camloom.graph.downgrading import for_runtime
from camloom.graph.walk import tensors_in
from camloom.layers.nodes import STANDARD_DOMAINS

log = logging.getLogger("camloom")


@runtime_checkable
class Buildable(Protocol):
    """A `Network`, or a `Loaded`."""

    @property
    def layers(self) -> Mapping[str, Any]: ...

    def to_onnx(self) -> onnx.ModelProto: ...


@dataclass(frozen=True)
class Loaded:
    """A model that has been read, to be looked at and then handed on once. Errors still name where it came from."""

    model: onnx.ModelProto
    subject: str
    layers: Mapping[str, Any]

    @classmethod
    def of(cls, source: "ModelSource") -> "Loaded":
        return cls(load_model(source), describe_source(source), layers_of(source))

    def to_onnx(self) -> onnx.ModelProto:
        return self.model


ModelSource = str | os.PathLike[str] | onnx.ModelProto | Buildable

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_PROTOBUF_LIMIT_BYTES = 2**31 - 1
# Protobuf writes fields in order, so every model opens with field 1, its IR version, a small number.
_IR_VERSION_TAG = 0x08
_NEWEST_PLAUSIBLE_IR_VERSION = 64
_ENGINE_SUFFIXES = (".loom", ".plan", ".engine")
_COPY_AGAIN = "download or export it again"


def load_model(source: ModelSource) -> onnx.ModelProto:
    """A model with all its weights in memory and only real inputs as inputs. The caller owns the result."""
    subject = describe_source(source)
    if isinstance(source, Buildable):
        return source.to_onnx()
    if isinstance(source, onnx.ModelProto):
        model, folder = copy.deepcopy(source), None
    else:
        model = _parse(_read(Path(source), subject), subject)
        folder = Path(source).parent
    _check_whole(model, subject)
    _load_external_data(model, folder, subject)
    _drop_weights_from_inputs(model)
    return for_runtime(model, subject)


def save_model(model: onnx.ModelProto, path: Path) -> None:
    with saving(path, "the model") as partial:
        partial.write_bytes(model.SerializeToString())
    if path.suffix.lower() in _ENGINE_SUFFIXES:
        log.warning('"%s" is ONNX under an engine\'s name; for an engine, use Engine.build or camloom build', path)


def layers_of(source: ModelSource | None) -> Mapping[str, Any]:
    """The layers that a source brings with it."""
    return source.layers if isinstance(source, Buildable) else {}


def describe_source(source: ModelSource) -> str:
    """The words that open an error about this model."""
    if isinstance(source, Buildable):
        return source.subject if isinstance(source, Loaded) else "the network"
    if isinstance(source, onnx.ModelProto):
        return f'model "{" ".join(source.graph.name.split())}"' if source.graph.name else "model"
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(
            f"model is of type {type(source).__name__}; give a path or an onnx.ModelProto, or a Network"
        )
    return f'model "{" ".join(os.fsdecode(source).splitlines())}"'


def _read(path: Path, subject: str) -> bytes:
    try:
        if path.is_dir():
            raise ModelError(f"{subject} is a folder; give the path of an .onnx file")
        if path.stat().st_size > _PROTOBUF_LIMIT_BYTES:
            raise ModelError(f"{subject} is over 2 GiB, which no ONNX file is; give the path of an .onnx file")
        if not path.is_file():
            raise ModelError(f"{subject} is not a regular file; give the path of an .onnx file")
        return path.read_bytes()
    except FileNotFoundError:
        raise ModelError(f"{subject} does not exist; check the path") from None
    except (OSError, ValueError) as error:
        raise ModelError(f"{subject} cannot be read: {one_line(error)}; check the path and its permissions") from None


def _parse(content: bytes, subject: str) -> onnx.ModelProto:
    if not content:
        raise ModelError(f"{subject} is empty; {_COPY_AGAIN}")
    if content.startswith(_LFS_POINTER):
        raise ModelError(f'{subject} is a Git LFS pointer, not the model; run "git lfs pull" in its repository')
    opens_as_onnx = content[0] == _IR_VERSION_TAG and content[1:2] <= bytes([_NEWEST_PLAUSIBLE_IR_VERSION])
    model = onnx.ModelProto()
    try:
        model.ParseFromString(content)
    except Exception:  # The type depends on which of protobuf's implementations is installed.
        if opens_as_onnx:
            raise ModelError(f"{subject} is cut short or damaged ({len(content):,} bytes); {_COPY_AGAIN}") from None
        model.Clear()
    if not opens_as_onnx and not model.graph.output:
        if content.startswith(b"PK") and b"manifest.json" in content[:64]:
            raise ModelError(f"{subject} is an engine file; open it with Engine.load, or give the ONNX file")
        hint = "looks like a PyTorch checkpoint or another zip file" if content.startswith(b"PK") else "is not ONNX"
        raise ModelError(f"{subject} {hint}; export the model to ONNX and give that file")
    return model


def _check_whole(model: onnx.ModelProto, subject: str) -> None:
    """A cut between two fields still parses. The operator sets come after the graph, so any such cut loses them."""
    if not model.graph.output:
        raise ModelError(f"{subject} is cut short or incomplete: it has no graph with outputs; {_COPY_AGAIN}")
    declared = any(entry.domain in STANDARD_DOMAINS for entry in model.opset_import)
    if not model.opset_import or (not declared and any(node.domain in STANDARD_DOMAINS for node in model.graph.node)):
        raise ModelError(f"{subject} is cut short or incomplete: it names no ONNX operator set; {_COPY_AGAIN}")


def _load_external_data(model: onnx.ModelProto, folder: Path | None, subject: str) -> None:
    for tensor in filter(uses_external_data, tensors_in(model.graph)):
        location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
        weights = f'{subject} keeps its weights in "{location}"'
        if folder is None:
            raise ModelError(f"{weights}, which were not loaded; give the model's path instead")
        try:
            if not (folder / location).exists():
                raise ModelError(f"{weights}, which is missing; put that file beside the model")
            load_external_data_for_tensor(tensor, str(folder))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise ModelError(f"{weights}, which cannot be read: {one_line(error)}; {_COPY_AGAIN}") from None
        tensor.data_location = onnx.TensorProto.DEFAULT
        del tensor.external_data[:]


def _drop_weights_from_inputs(model: onnx.ModelProto) -> None:
    weights = {tensor.name for tensor in model.graph.initializer}
    for index in reversed(range(len(model.graph.input))):
        if model.graph.input[index].name in weights:
            del model.graph.input[index]
    # Before IR version 4 every initializer had to be an input too.
    model.ir_version = max(model.ir_version, 4)
