"""A plan that a user built elsewhere. All that is known of it is what it says of its inputs and outputs."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import onnx

from camloom.devices import Device
from camloom.engine.backends.base import Plan, PlanSize
from camloom.engine.backends.tensorrt import cache, gpu, library
from camloom.engine.backends.tensorrt.building import Sizes
from camloom.engine.backends.tensorrt.plugin import serving
from camloom.engine.backends.tensorrt.runner import PlanRunner
from camloom.engine.profile import MAX_BATCH, BatchProfile
from camloom.errors import ArgumentError, ModelError
from camloom.graph import inputs_of
from camloom.graph.inference import declared

_SUFFIXES = (".engine", ".plan", ".trt")
_RTX_MARK = b"vtrt"
_MARKS = (b"ftrt", b"ptrt", _RTX_MARK)


def is_plan(path: Path) -> bool:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(4)
            return start in _MARKS or (path.suffix.lower() in _SUFFIXES and not start.startswith(b"PK"))
    return False


def load(
    data: bytes, name: str, device: Device, place: gpu.Gpu, code: Mapping[str, bytes], size: PlanSize
) -> tuple[Plan, PlanRunner]:
    """With the plan's first profile. `code` holds the plugin libraries that it needs."""
    subject, found = f'the plan "{name}"', library.load()
    if not data:
        raise ModelError(f"{subject} is empty; copy or build it again")
    metadata, data = _split(data)
    _check_maker(data, found, subject)
    cache.load_libraries(found, code)
    with place.current(), serving(found):
        runner = PlanRunner(found, place, data, subject)
        inputs = [runner.profile(each) for each in runner.inputs]
        if size and len(inputs) == 1 and len(inputs[0][0]) == 4:
            inputs = [_at_size(inputs[0], size, metadata.get("imgsz"), subject)]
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
    onnx.helper.set_model_props(model, _as_in_onnx(metadata))
    return Plan(model, inputs_of(model), batched, profile, device, "auto", None, False, code), runner


def _split(data: bytes) -> tuple[dict[str, Any], bytes]:
    """The metadata and the plan. Ultralytics' exporter puts a length and that much JSON first."""
    end = 4 + int.from_bytes(data[:4], "little")
    if end < len(data) and data[4:5] == b"{" and data[end - 1 : end] == b"}":
        with suppress(RecursionError, ValueError):
            return json.loads(data[4:end]), data[end:]
    return {}, data


def _as_in_onnx(metadata: dict[str, Any]) -> dict[str, str]:
    """As the same exporter writes it into an ONNX file: Python literals, with class ids as numbers."""
    if isinstance(names := metadata.get("names"), dict):
        metadata = metadata | {"names": {int(x) if x.isdecimal() else x: name for x, name in names.items()}}
    return {key: str(value) for key, value in metadata.items()}


def _check_maker(data: bytes, found: library.Library, subject: str) -> None:
    """Neither library loads the other's plans, and each would blame the version."""
    if data[:4] in _MARKS and (data[:4] == _RTX_MARK) != found.is_rtx:
        maker, package = ("TensorRT", "tensorrt") if found.is_rtx else ("TensorRT-RTX", "tensorrt-rtx")
        raise ModelError(
            f"{subject} was built by {maker}, which {found} cannot load; "
            f"build it again from its ONNX file, or use an environment with only the {package} package"
        )


def _at_size(shapes: Sequence[Sizes], size: PlanSize, exported: Any, subject: str) -> list[Sizes]:
    """The min, opt and max shape of an input of pictures, with one height and width."""
    start = 2 if shapes[2][1] in (1, 3) else 1
    low, best, high = (shape[start : start + 2] for shape in shapes)

    def fits(sides: Any) -> bool:
        is_pair = isinstance(sides, list | tuple) and [type(side) for side in sides] == [int, int]
        return is_pair and all(a <= side <= b for a, side, b in zip(low, sides, high, strict=True))

    chosen = size if isinstance(size, tuple) else exported if fits(exported) else best
    if not fits(chosen):
        allowed = f"only {list(low)}" if low == high else f"{list(low)} to {list(high)}"
        raise ArgumentError(
            f"input_size is {list(chosen)}, but {subject} takes {allowed}; leave it out, or build a plan"
        )
    return [(*shape[:start], *chosen, *shape[start + 2 :]) for shape in shapes]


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
