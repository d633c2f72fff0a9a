"""From a model's name and the settings to a model that is ready for pictures."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard

import numpy as np
import onnx

from camloom.config import Settings
from camloom.devices import Device
from camloom.engine import BatchProfile, Engine
from camloom.engine.choice import Choices, candidates, problem
from camloom.engine.engine import engine_for
from camloom.engine.file import is_engine_file, read_file
from camloom.engine.plugins import is_plan
from camloom.errors import BatchError, ModelError
from camloom.graph import exported_batch, inputs_of, load_model
from camloom.graph.inference import infer_types, shape_of
from camloom.graph.loading import ModelSource, layers_of
from camloom.graph.network import inline_layers
from camloom.heads import HEADS, Head, Limits, Sample, choose_head, head_named, zoo
from camloom.heads.image_input import ImageInput, settle_input
from camloom.heads.labels import choose_labels, read_labels
from camloom.importing import import_source
from camloom.layers import decode_yolo, registry
from camloom.layers.nodes import attributes_of
from camloom.ops.letterbox.batch import Recipe
from camloom.pipeline.custom_head import CustomHead
from camloom.pipeline.detector import Model

log = logging.getLogger("camloom")
GPU_BATCH = 64
CPU_BATCH = 2  # larger batches fall out of the cache, and gain nothing


class Reading(NamedTuple):
    """How to feed a model, and how to read it."""

    head: Head | CustomHead
    recipe: Recipe


def load(source: ModelSource, settings: Settings) -> Model:
    """Everything that can be wrong is checked before an engine is built, which is the slow part."""
    head_name = head_named(settings.head).name if is_known_head(settings.head) else settings.head
    names = read_labels(Path(settings.labels)) if isinstance(settings.labels, str) else settings.labels
    usable = (place for name, place in candidates(settings.backend, settings.device) if not problem(name, place))
    on_gpu = next(usable, Device(None)).gpu is not None
    for module in settings.layers or ():
        import_source(module, "the layers")
    if isinstance(source, str) and source in zoo.KNOWN and not Path(source).is_file():
        head_name = head_name or zoo.KNOWN[source].head
        source = zoo.fetch(source)
    with registry.preferring(layers_of(source)):
        graph, engine = _open(source, settings)
        graph, image = settle_input(graph, settings.input_size)
        head, recipe = reading(graph, image, head_name, settings, engine)
        labels = choose_labels(names, _metadata(graph), head.class_count).remapped(
            settings.remap or {}, head.class_count
        )
        engine = engine or _build(graph, settings, on_gpu)
    log.info("running %s (%s)", engine, engine.reason)
    return Model(engine, head, recipe, image.channels_last, labels, settings.max_detections)


def is_known_head(head: Any) -> TypeGuard[str]:
    """Whether it names one of camloom's heads, rather than being the user's function or naming that."""
    return isinstance(head, str) and ":" not in head


def _open(source: ModelSource, settings: Settings) -> tuple[onnx.ModelProto, Engine | None]:
    """An engine file is loaded as it was built, unless the settings need another profile or input size."""
    if not isinstance(source, str | Path) or not (is_engine_file(source) or is_plan(Path(source))):
        return load_model(source), None
    if is_engine_file(source):
        graph = read_file(Path(source)).model
        if settings.batch or settings.input_size or any(None in spec.shape[1:] for spec in inputs_of(graph)):
            log.info("the engine is built again from the file's graph, for this batch and input size")
            return graph, None
    engine = load_engine(source, settings, threads=1)
    return engine.graph, engine


def load_engine(path: str | Path, settings: Settings, threads: int | None = None) -> Engine:
    """A setting that is at its default leaves the file's own choice standing."""
    chosen = settings.backend, settings.device, settings.precision
    backend, device, precision = (None if value == "auto" else value for value in chosen)
    compile = None if settings.compile else False
    return Engine.load(path, backend, device, precision, trust=settings.trust, threads=threads, compile=compile)


def reading(
    graph: onnx.ModelProto, image: ImageInput, head_name: Any, settings: Settings, engine: Engine | None = None
) -> Reading:
    """The named head, or the one that recognises what `engine`, or else ONNX Runtime, gives for a grey picture."""
    limits = Limits(settings.score, settings.iou, settings.max_detections)
    if head_name and not is_known_head(head_name):
        custom = CustomHead(head_name, [value.name for value in graph.graph.output], limits)
        return Reading(custom, recipe_for(custom.recipe, image, settings))
    layout, classes = _appended_decoder(graph)
    sample = replace(_sample(graph, image, engine), decoded_classes=classes)
    kind = choose_head("decoded" if layout and not HEADS["decoded"].misfit(sample) else head_name, sample)
    if not head_name:
        log.info("the head is %s, judged by the model's output %s; --head overrides", kind.name, sample)
    head = kind(sample, limits)
    return Reading(head, recipe_for(HEADS.get(head_name or layout or "", kind).recipe, image, settings))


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
    if not any(array.shape[:1] == (batch,) for array in outputs.values()):
        shapes = [list(array.shape) for array in outputs.values()]
        raise ModelError(f"the model gives {shapes} for a batch of {batch}; export it with the batch as first axis")
    return Sample(outputs, image.size, _metadata(graph))


def _metadata(graph: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in graph.metadata_props}


def _build(graph: onnx.ModelProto, settings: Settings, on_gpu: bool) -> Engine:
    largest = settings.batch or (GPU_BATCH if on_gpu else CPU_BATCH)
    chosen = settings.backend, settings.device, settings.precision
    try:
        # On the CPU, one-thread runs side by side beat one run on all the cores.
        return Engine.build(graph, (1, largest, largest), *chosen, threads=1, compile=settings.compile)
    except BatchError as error:
        fixed = exported_batch(graph) or 1
        log.warning("the model runs at its fixed batch of %d, which may be slower: %s", fixed, error)
        choices = Choices(BatchProfile(fixed, fixed, fixed), *chosen, settings.compile)
        return engine_for(inline_layers(graph), choices, threads=1)


def recipe_for(family: Recipe, image: ImageInput, settings: Settings) -> Recipe:
    if image.is_uint8:  # such a model normalises by itself
        family = Recipe(family.color, family.fit, family.pad)
    given = {key: getattr(settings, key) for key in ("color", "fit", "pad", "scale", "mean", "std")}
    recipe = replace(family, **{key: value for key, value in given.items() if value is not None})
    return replace(recipe, color="gray") if image.channels == 1 else recipe
