"""From a model's name and the settings to a model that is ready for pictures."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from camloom.config import Settings
from camloom.devices import Device
from camloom.engine import Engine
from camloom.engine.choice import candidates, problem
from camloom.errors import BatchError, ModelError
from camloom.graph import exported_batch, load_model
from camloom.graph.loading import ModelSource
from camloom.heads import Limits, Sample, choose_head, head_named, zoo
from camloom.heads.image_input import ImageInput, settle_input
from camloom.heads.labels import choose_labels, read_labels
from camloom.ops.letterbox.batch import Recipe
from camloom.pipeline.detector import Model

log = logging.getLogger("camloom")
GPU_BATCH = 64
CPU_BATCH = 2  # larger batches fall out of the cache, and gain nothing


def load(source: ModelSource, settings: Settings) -> Model:
    """Everything that can be wrong is checked before the engine is built, which is the slow part."""
    head_name = settings.head and head_named(settings.head).name
    names = read_labels(Path(settings.labels)) if isinstance(settings.labels, str) else settings.labels
    usable = (place for name, place in candidates(settings.backend, settings.device) if not problem(name, place))
    on_gpu = next(usable, Device(None)).gpu is not None
    if isinstance(source, str) and source in zoo.KNOWN and not Path(source).is_file():
        head_name = head_name or zoo.KNOWN[source].head
        source = zoo.fetch(source)
    graph = load_model(source)
    image = settle_input(graph, settings.input_size)
    sample = _sample(graph, image)
    kind = choose_head(head_name, sample)
    if not head_name:
        log.info("the head is %s, judged by the model's output %s; --head overrides", kind.name, sample)
    head = kind(sample, Limits(settings.score, settings.iou, settings.max_detections))
    labels = choose_labels(names, sample.metadata, head.class_count)
    engine = _build(graph, settings, on_gpu)
    log.info("running %s (%s)", engine, engine.reason)
    recipe = _recipe(kind.recipe, image, settings)
    return Model(engine, head, recipe, image.channels_last, labels, settings.max_detections)


def _sample(graph: onnx.ModelProto, image: ImageInput) -> Sample:
    batch = exported_batch(graph) or 1
    with Engine.build(graph, (batch, batch, batch), "onnxruntime", "cpu") as engine:
        spec = engine.inputs[0]
        grey = np.full((batch, *filter(None, spec.shape[1:])), 114 if image.is_uint8 else 0.5, spec.dtype)
        outputs = engine.run({spec.name: grey})
    if not any(array.shape[:1] == (batch,) for array in outputs.values()):
        shapes = [list(array.shape) for array in outputs.values()]
        raise ModelError(f"the model gives {shapes} for a batch of {batch}; export it with the batch as first axis")
    return Sample(outputs, image.size, {entry.key: entry.value for entry in graph.metadata_props})


def _build(graph: onnx.ModelProto, settings: Settings, on_gpu: bool) -> Engine:
    def build(batch: tuple[int, int, int]) -> Engine:
        # On the CPU, one-thread runs side by side beat one run on all the cores.
        choices = settings.backend, settings.device, settings.precision
        return Engine.build(graph, batch, *choices, threads=1, compile=settings.compile)

    largest = settings.batch or (GPU_BATCH if on_gpu else CPU_BATCH)
    try:
        return build((1, largest, largest))
    except BatchError as error:
        fixed = exported_batch(graph) or 1
        log.warning("the model runs at its fixed batch of %d, which may be slower: %s", fixed, error)
        return build((fixed, fixed, fixed))


def _recipe(family: Recipe, image: ImageInput, settings: Settings) -> Recipe:
    if image.is_uint8:  # such a model normalises by itself
        family = Recipe(family.color, family.fit, family.pad)
    given = {key: getattr(settings, key) for key in ("color", "fit", "pad", "scale", "mean", "std")}
    recipe = replace(family, **{key: value for key, value in given.items() if value is not None})
    return replace(recipe, color="gray") if image.channels == 1 else recipe
