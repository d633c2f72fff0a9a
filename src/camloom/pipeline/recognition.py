"""How to feed a model and how to read it, from its outputs for a grey picture."""

import logging
from dataclasses import replace
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import onnx

from camloom.config import Settings
from camloom.engine import BatchProfile, Engine
from camloom.engine.choice import Choices
from camloom.engine.engine import engine_for
from camloom.errors import ModelError
from camloom.graph import exported_batch
from camloom.graph.inference import infer_types, shape_of
from camloom.heads import HEADS, Head, Limits, Sample, choose_head
from camloom.heads.image_input import ImageInput
from camloom.layers import decode_yolo
from camloom.layers.nodes import attributes_of
from camloom.ops.letterbox.batch import Recipe
from camloom.pipeline.custom_head import CustomHead

log = logging.getLogger("camloom")
_KEEP_VALUES = ("Cast", "Clip", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose")


class Reading(NamedTuple):
    """How to feed a model, and how to read it."""

    head: Head | CustomHead
    recipe: Recipe


def is_known_head(head: Any) -> TypeGuard[str]:
    """Whether it names one of camloom's heads, rather than being the user's function or naming that."""
    return isinstance(head, str) and ":" not in head


def reading(
    graph: onnx.ModelProto, image: ImageInput, head_name: Any, settings: Settings, engine: Engine | None = None
) -> Reading:
    """The named head, or the one that recognises what `engine`, or else ONNX Runtime, gives for a grey picture."""
    limits = Limits(settings.score, settings.iou, settings.max_detections, settings.blank)
    if head_name and not is_known_head(head_name):
        custom = CustomHead(head_name, [value.name for value in graph.graph.output], limits)
        return Reading(custom, recipe_for(custom.recipe, image, settings))
    layout, classes = _appended_decoder(graph)
    sample = replace(_sample(graph, image, engine), decoded_classes=classes)
    kind = choose_head("decoded" if layout and not HEADS["decoded"].misfit(sample) else head_name, sample)
    if not head_name:
        log.info("the head is %s, judged by the model's output %s; --head overrides", kind.name, sample)
    head = kind(sample, limits)
    family = HEADS.get(head_name or layout or "", kind).recipe if kind.name == "decoded" else head.recipe
    return Reading(head, recipe_for(family, image, settings))


def _appended_decoder(graph: onnx.ModelProto) -> tuple[str | None, int | None]:
    """The layout of a `decode_yolo` layer in the graph, which tells the model's family, and its number of classes."""
    for node in (node for node in graph.graph.node if node.op_type == decode_yolo.name):
        options, shape = attributes_of(node), shape_of("", infer_types(graph).get(node.input[0]))
        axis, others = {"yolov8": (1, 4), "yolov5": (2, 5), "yolox": (2, 5)}.get(options["layout"], (0, 0))
        columns = shape[axis] if shape and axis else None
        return options["layout"], options.get("num_classes", columns - others if isinstance(columns, int) else None)
    return None, None


def _sample(graph: onnx.ModelProto, image: ImageInput, engine: Engine | None) -> Sample:
    batch = engine.batch.min if engine else exported_batch(graph) or 1
    runner = engine or engine_for(graph, Choices(BatchProfile(batch, batch, batch), "onnxruntime", "cpu"))
    spec = runner.inputs[0]
    grey = np.full((batch, *filter(None, spec.shape[1:])), 114 if image.is_uint8 else 0.5, spec.dtype)
    outputs = runner.run({spec.name: grey})
    # A reader's steps may come before its batch.
    if not any(batch in array.shape[: 2 if array.ndim == 3 else 1] for array in outputs.values()):
        shapes = [list(array.shape) for array in outputs.values()]
        raise ModelError(f"the model gives {shapes} for a batch of {batch}; export it with the batch as first axis")
    return Sample(outputs, image.size, metadata_of(graph), batch=batch, squashed=_squashed(graph))


def _squashed(graph: onnx.ModelProto) -> frozenset[str]:
    names: set[str] = set()
    for node in graph.graph.node:
        if node.op_type in ("Sigmoid", "Softmax") or (node.op_type in _KEEP_VALUES and node.input[0] in names):
            names.update(node.output)
    return frozenset(names)


def metadata_of(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def recipe_for(family: Recipe, image: ImageInput, settings: Settings) -> Recipe:
    if image.is_uint8:  # such a model normalises by itself
        family = Recipe(family.color, family.fit, family.pad)
    given = {key: getattr(settings, key) for key in ("color", "fit", "pad", "scale", "mean", "std")}
    recipe = replace(family, **{key: value for key, value in given.items() if value is not None})
    return replace(recipe, color="gray") if image.channels == 1 else recipe
