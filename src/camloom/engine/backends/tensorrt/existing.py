"""A plan that a user built elsewhere. All that is known of it is what it says of its inputs and outputs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from camloom.devices import Device
from camloom.engine.backends.base import Plan
from camloom.engine.backends.tensorrt import cache, gpu, library
from camloom.engine.backends.tensorrt.building import Sizes
from camloom.engine.backends.tensorrt.plugin import serving
from camloom.engine.backends.tensorrt.runner import PlanRunner
from camloom.engine.profile import MAX_BATCH, BatchProfile
from camloom.errors import ModelError
from camloom.graph import inputs_of
from camloom.graph.inference import declared

_SUFFIXES = (".engine", ".plan", ".trt")
_MARKS = (b"ftrt", b"ptrt", b"vtrt")  # the last is TensorRT-RTX's


def is_plan(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
            return start in _MARKS or (path.suffix.lower() in _SUFFIXES and not start.startswith(b"PK"))
    return False


def load(data: bytes, name: str, device: Device, place: gpu.Gpu, code: Mapping[str, bytes]) -> tuple[Plan, PlanRunner]:
    """With the plan's first profile. `code` holds the plugin libraries that it needs."""
    subject, found = f'the plan "{name}"', library.load()
    if not data:
        raise ModelError(f"{subject} is empty; copy or build it again")
    cache.load_libraries(found, code)
    with place.current(), serving(found):
        runner = PlanRunner(found, place, _without_metadata(data), subject)
        inputs = [runner.profile(each) for each in runner.inputs]
        profile, batched = _batch_of(inputs, subject)
        results = [runner.output_shapes([shapes[end] for shapes in inputs]) for end in range(3)]
    graph = onnx.GraphProto(name=name)
    leading = next((_leading(shapes) for shapes, flag in zip(inputs, batched, strict=True) if flag), ())
    sides = (graph.input, runner.inputs, inputs), (graph.output, runner.outputs, list(zip(*results, strict=True)))
    for values, names, ranges in sides:
        for each, shapes in zip(names, ranges, strict=True):
            sizes = [_size(axis, leading) for axis in zip(*shapes, strict=True)]
            values.append(declared(each, runner.dtypes[each], sizes))
    model = onnx.helper.make_model(graph)
    return Plan(model, inputs_of(model), batched, profile, device, "auto", None, False, code), runner


def _without_metadata(data: bytes) -> bytes:
    """Ultralytics' exporter puts a length and that much JSON before the plan."""
    end = 4 + int.from_bytes(data[:4], "little")
    return data[end:] if end < len(data) and data[4:5] == b"{" and data[end - 1 : end] == b"}" else data


def _batch_of(inputs: Sequence[Sequence[Sizes]], subject: str) -> tuple[BatchProfile, list[bool]]:
    """The batch is the first axis that varies, or else that of the input with the most axes."""
    ranked = sorted(inputs, key=lambda shapes: (len(set(_leading(shapes))) > 1, len(shapes[0])), reverse=True)
    sizes = _leading(ranked[0]) if ranked else ()
    if not sizes or sizes[0] > MAX_BATCH or sizes[2] < 1:
        raise ModelError(f"{subject} has no input whose first axis is a batch of 1 to {MAX_BATCH}; build it with one")
    profile = BatchProfile.of([min(max(size, 1), MAX_BATCH) for size in sizes])
    return profile, [_leading(shapes) == sizes for shapes in inputs]


def _leading(shapes: Sequence[Sizes]) -> Sizes:
    return tuple(shape[0] for shape in shapes if shape)


def _size(sizes: Sizes, batch: Sizes) -> int | str | None:
    if len(set(sizes)) == 1:
        return sizes[0] if sizes[0] >= 0 else None
    return "batch" if sizes == batch else None
