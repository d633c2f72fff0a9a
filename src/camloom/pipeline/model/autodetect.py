"""How to feed a model and how to read it, from its outputs for a grey picture and a patterned one."""

import logging
from contextlib import suppress
from dataclasses import fields, replace
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import onnx

from camloom.config import Settings
from camloom.engine import BatchProfile, Engine
from camloom.engine.choice import Choices
from camloom.engine.engine import engine_for
from camloom.errors import ModelError
from camloom.graph import exported_batch
from camloom.graph.exports.suppression import baked_iou, before_suppression
from camloom.graph.inference import infer_types, shape_of
from camloom.heads import HEADS, Head, Limits, Sample, choose_head, head_named
from camloom.heads.centers import CenterNet
from camloom.heads.head import OWN_HEAD
from camloom.heads.image_input import ImageInput, settle_input
from camloom.importing import split_named
from camloom.layers import decode_yolo
from camloom.layers.nodes import attributes_of
from camloom.ops.letterbox.batch import Preprocessing
from camloom.pipeline.model.custom_head import CustomHead
from camloom.pipeline.tracking import LOWEST_SCORE

log = logging.getLogger("camloom")
_PLACEHOLDER_SIDE = 64  # CenterFace's maker exports it at 32x32, which holds no face
_KEEP_VALUES = ("Cast", "Clip", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose")


class Interpretation(NamedTuple):
    """How to feed a model, and how to read it."""

    head: Head | CustomHead
    preprocessing: Preprocessing


def is_known_head(head: Any) -> TypeGuard[str]:
    """Whether it names one of camloom's heads, rather than being the user's function or naming that."""
    return isinstance(head, str) and not split_named(head)[0]


def settle(
    original: onnx.ModelProto, head_name: Any, settings: Settings, engine: Engine | None = None
) -> tuple[onnx.ModelProto, ImageInput, Interpretation]:
    """The graph at the size at which it will run. That size and the head depend on each other."""
    graph, image, read = _first_reading(original, head_name, settings, engine)
    head, reason = read.head, "free" if image.is_guess else None
    if isinstance(head, CenterNet) and not settings.input_size and max(image.size) <= _PLACEHOLDER_SIDE:
        reason = f"only {image.size[1]}x{image.size[0]}"
    if reason and isinstance(head, Head):
        before = image.size
        graph, image = settle_input(original, None if image.is_guess else head.usual_size, head.usual_size)
        read = read if image.size == before else reading(graph, image, head.name, settings)
    if reason:
        log.info("the model's input size is %s, so %dx%d is used; --input-size overrides", reason, *image.size[::-1])
    return graph, image, read


def without_nms(original: onnx.ModelProto, settings: Settings) -> tuple[onnx.ModelProto, Settings]:
    """The model up to a YOLO's raw output, if an NMS follows that. The head does it instead, at the graph's IoU."""
    for graph in before_suppression(original):
        with suppress(ModelError):
            sized, image = settle_input(graph, settings.input_size)
            sample = _sample(sized, image, settings, None)[0]
            if (kind := choose_head(None, sample)).plain and kind.recognises(sample):
                iou = baked_iou(original) if settings.iou == Settings.iou else None
                settings = settings if iou is None else replace(settings, iou=iou)
                log.info(
                    "the NMS in the graph is replaced by camloom's, at an IoU of %g; --head keeps it", settings.iou
                )
                return graph, settings
    return original, settings


def _first_reading(
    original: onnx.ModelProto, head_name: Any, settings: Settings, engine: Engine | None
) -> tuple[onnx.ModelProto, ImageInput, Interpretation]:
    """A size that is free may still have to be one of the model's family, as a reader's height is."""
    heads = [head_named(head_name)] if is_known_head(head_name) else HEADS.values()
    failures = []
    for usual in dict.fromkeys(head.usual_size for head in heads):
        graph, image = settle_input(original, settings.input_size, usual)
        try:
            return graph, image, reading(graph, image, head_name, settings, engine)
        except ModelError as error:
            if not image.is_guess:
                raise
            failures.append(f"at {image.size[1]}x{image.size[0]}, {error}")
    raise ModelError(f"the model's input size is free, and may need --input-size: {failures[0]}")


def working_size(graph: onnx.ModelProto, settings: Settings, if_free: bool) -> tuple[int, int] | None:
    """The size that a pipeline would give a model of pictures in place of a placeholder, or of none."""
    size = None
    with suppress(ModelError):
        image = settle_input(graph, None)[1]
        size = image.size if image.is_guess and if_free else None
        if size or (max(image.size) <= _PLACEHOLDER_SIDE and len(graph.graph.output) >= 3):
            size = settle(graph, settings.head, settings)[1].size
    return size


def reading(
    graph: onnx.ModelProto, image: ImageInput, head_name: Any, settings: Settings, engine: Engine | None = None
) -> Interpretation:
    """The named head, or the one that recognises what `engine`, or else ONNX Runtime, gives for a grey picture.

    Its reading must then hold for a patterned picture too, preprocessed as the frames will be.
    """
    limits = limits_of(settings)
    if head_name and not is_known_head(head_name):
        custom = CustomHead(head_name, [value.name for value in graph.graph.output], limits)
        return Interpretation(custom, preprocessing_for(custom.preprocessing, image, settings))
    layout, (sample, runner) = _appended_decoder(graph)[0], _sample(graph, image, settings, engine)
    task = settings.task or ("classify" if head_name == "classifier" else None)
    kind = choose_head("decoded" if layout and not HEADS["decoded"].misfit(sample) else head_name, sample)
    if not head_name:
        log.info("the head is %s, judged by the model's output %s; --head overrides", kind.name, sample)
    head = (remake := partial(kind, replace(sample, given_task=task)))(limits)
    head.remake = remake
    family = HEADS.get(head_name or layout or "", kind).preprocessing if kind.name == "decoded" else head.preprocessing
    preprocessing = preprocessing_for(family, image, settings)
    if fault := head.fault(replace(sample, outputs=_outputs(runner, _pattern(image, preprocessing)))):
        advice = "" if ";" in fault else f"; check the preprocessing, or {OWN_HEAD}"
        raise ModelError(f"head {kind.name} does not fit the model, which gives {sample}: {fault}{advice}")
    return Interpretation(head, preprocessing)


def _sample(
    graph: onnx.ModelProto, image: ImageInput, settings: Settings, engine: Engine | None
) -> tuple[Sample, Engine]:
    batch = engine.batch.min if engine else exported_batch(graph) or 1
    runner = engine or _sampler(graph, BatchProfile(batch, batch, batch), settings)
    grey, classes = _outputs(runner, np.array(114 if image.is_uint8 else 0.5)), _appended_decoder(graph)[1]
    told = metadata_of(graph), classes, batch, _squashed(graph), settings.task, graph.graph
    return Sample(grey, image.size, *told), runner


def _sampler(graph: onnx.ModelProto, batch: BatchProfile, settings: Settings) -> Engine:
    """On the CPU, unless the model has plugins, which only their own back end can run."""
    if not settings.plugins:
        return engine_for(graph, Choices(batch, device="cpu"))
    choices = Choices(batch, settings.backend, settings.device, settings.precision)
    return engine_for(graph, choices, plugins=settings.plugins)


def limits_of(settings: Settings) -> Limits:
    """A head lets through the lowest score that any class, or the tracker, wants."""
    scores = [settings.score, *(rule["score"] for rule in (settings.filters or {}).values() if "score" in rule)]
    lowest = min(scores + [LOWEST_SCORE] * settings.track)
    return Limits(lowest, settings.iou, settings.max_detections, settings.blank, settings.output, settings.softmax)


def _appended_decoder(graph: onnx.ModelProto) -> tuple[str | None, int | None]:
    """The layout of a `decode_yolo` layer in the graph, which tells the model's family, and its number of classes."""
    for node in (node for node in graph.graph.node if node.op_type == decode_yolo.name):
        options, shape = attributes_of(node), shape_of("", infer_types(graph).get(node.input[0]))
        axis, others = {"yolov8": (1, 4), "yolov5": (2, 5), "yolox": (2, 5)}.get(options["layout"], (0, 0))
        columns = shape[axis] if shape and axis else None
        return options["layout"], options.get("num_classes", columns - others if isinstance(columns, int) else None)
    return None, None


def _outputs(runner: Engine, picture: Any) -> dict[str, Any]:
    """For the smallest batch, filled with this picture."""
    spec, batch = runner.inputs[0], runner.batch.min
    outputs = runner.run({spec.name: np.full((batch, *filter(None, spec.shape[1:])), picture, spec.dtype)})
    # A reader's steps may come before its batch, and rows of seven name their own picture.
    if not any(batch in x.shape[: 2 if x.ndim == 3 else 1] or x.shape[1:] == (7,) for x in outputs.values()):
        shapes = [list(array.shape) for array in outputs.values()]
        raise ModelError(f"the model gives {shapes} for a batch of {batch}; export it with the batch as first axis")
    return outputs


def _pattern(image: ImageInput, preprocessing: Preprocessing) -> Any:
    """Coloured patches of several sizes, as a model's input. Edges wake what a flat picture leaves at rest."""
    (height, width), random = image.size, np.random.default_rng(0)
    pixels = np.zeros((image.channels, height, width), np.float32)
    for cells, contrast in ((3, 120), (11, 90), (47, 45)):
        patches = contrast * random.random((image.channels, cells, cells), np.float32)
        pixels += patches.take(np.arange(width) * cells // width, 2).take(np.arange(height) * cells // height, 1)
    mean, std = (
        np.array(x[: image.channels], np.float32)[:, None, None] for x in (preprocessing.mean, preprocessing.std)
    )
    values = (pixels * preprocessing.scale - mean) / std
    return values.transpose(1, 2, 0) if image.channels_last else values


def _squashed(graph: onnx.ModelProto) -> frozenset[str]:
    names: set[str] = set()
    for node in graph.graph.node:
        if node.op_type in ("Sigmoid", "Softmax") or (node.op_type in _KEEP_VALUES and node.input[0] in names):
            names.update(node.output)
    return frozenset(names)


def metadata_of(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def preprocessing_for(family: Preprocessing, image: ImageInput, settings: Settings) -> Preprocessing:
    if image.is_uint8:  # such a model normalises by itself
        family = Preprocessing(family.color, family.fit, family.pad)
    given = {field.name: getattr(settings, field.name) for field in fields(family)}
    preprocessing = replace(family, **{key: value for key, value in given.items() if value is not None})
    return replace(preprocessing, color="gray") if image.channels == 1 else preprocessing
