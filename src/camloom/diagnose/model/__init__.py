"""Checking a model: a back end and precision against float32 ONNX Runtime."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
import onnx

from camloom.config import Settings, make_settings
from camloom.diagnose.model.detections import DetectionChanges
from camloom.diagnose.model.divergence import Reference, describe, distance, first_divergence
from camloom.diagnose.model.inputs import given_inputs, random_inputs, video_inputs
from camloom.diagnose.report import Finding, Report
from camloom.engine import BatchProfile, Engine
from camloom.engine.choice import Choices
from camloom.engine.file import is_engine_file
from camloom.engine.opening import prepared, require_layers
from camloom.errors import ArgumentError, ModelError, quoted
from camloom.graph import load_model
from camloom.graph.loading import Loaded, describe_source, layers_of
from camloom.graph.precision import to_float32
from camloom.graph.runtime import Feeds, RunFailure
from camloom.heads import Head
from camloom.heads.head import OWN_HEAD
from camloom.heads.image_input import ImageInput, settle_input
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes
from camloom.ops.letterbox.batch import Preprocessing
from camloom.pipeline.model.autodetect import preprocessing_for, reading, working_size
from camloom.pipeline.model.loading import load_engine
from camloom.runtime import checks
from camloom.settings import CHECK, keys_for

# Of a tensor's length. YOLOX-nano, which float16 moves more than most, comes to half of the second.
LIMITS = {"fp32": 1e-3, "fp16": 5e-2}
_OPTIONS = ["batch", "video", "frames", "tolerance", *keys_for(CHECK)]


def check_model(
    model: Any,
    example: Any = None,
    /,
    *,
    batch: Any = None,
    video: Any = None,
    frames: int = 16,
    tolerance: float | None = None,
    **options: Any,
) -> Report:
    if callable(model):
        raise ArgumentError(f"{quoted(model)} is a plain function; make it a layer with @camloom.layer to check it")
    settings = make_settings({checks.choice("an option of check", key, _OPTIONS): x for key, x in options.items()})
    frames = checks.integer("frames", frames, 1, 1024)
    if example is not None and video is not None:
        raise ArgumentError("an example and a video are both given; choose one")
    with ExitStack() as stack:
        stack.enter_context(registry.preferring(model.layers if isinstance(model, Engine) else layers_of(model)))
        engine, graph = _open(model, batch, settings)
        if engine is not model:
            stack.enter_context(engine)
        limit = LIMITS[engine.precision] if tolerance is None else checks.number("tolerance", tolerance, 0, 1)
        report = Report(f"{'the model' if engine is model else describe_source(model)} with {engine}")
        head, picture = _reading(graph, settings, report, needed=video is not None or settings.head is not None)
        if example is not None:
            feeds = given_inputs(engine, example)
        elif video is not None and picture:
            feeds = video_inputs(engine, video, frames, picture)
        else:
            feeds = random_inputs(
                engine, engine.batch.max if engine.batch.min == engine.batch.max else frames, picture if head else None
            )
            report.notes.append("the input was random; real pictures say more, through video= or --video")
        try:
            _compare(report, engine, Reference(to_float32(graph)), feeds, limit, head, settings.score)
        except RunFailure as failure:
            raise ModelError(f"{report.subject} has no reference: ONNX Runtime cannot run it ({failure})") from None
    return report


def _open(model: Any, batch: Any, settings: Settings) -> tuple[Engine, onnx.ModelProto]:
    """The engine, and its graph as it was before any layer was inlined."""
    chosen = settings.backend, settings.device, settings.precision
    if isinstance(model, Engine) or is_engine_file(model):
        if batch is not None or settings.input_size:
            raise ArgumentError("an engine has its batch and input size already; leave them out, or give the model")
        if isinstance(model, Engine):
            if set(chosen) != {"auto"}:
                raise ArgumentError(f"the engine runs {model}; to check another choice, give the model or its file")
            return model, model.graph
        engine = load_engine(model, settings)
        return engine, engine.graph
    profile, size = BatchProfile.of((1, 8, 32) if batch is None else batch), settings.input_size
    loaded = Loaded.of(model)
    require_layers(loaded.model, Choices(profile))
    size, layer_count = size or working_size(loaded.model, settings, if_free=True), len(custom_nodes(loaded.model))
    engine = Engine.build(loaded, profile, *chosen, input_size=size, compile=settings.compile)
    if layer_count == len(custom_nodes(engine.graph)):
        return engine, engine.graph
    return engine, prepared(load_model(model), loaded.subject, Choices(profile), size, inline=False)


def _picture_input(graph: onnx.ModelProto) -> ImageInput | None:
    try:
        return settle_input(graph, None)[1]
    except ModelError:
        return None


def _reading(
    graph: onnx.ModelProto, settings: Settings, report: Report, needed: bool
) -> tuple[Head | None, tuple[ImageInput, Preprocessing] | None]:
    if not (needed or _picture_input(graph)):
        return None, None
    graph, image = settle_input(graph, None)
    try:
        head, preprocessing = reading(graph, image, settings.head, settings)
    except ModelError as error:
        if settings.head:
            raise
        report.notes.append(f"detections are not compared: {str(error).removesuffix(OWN_HEAD).rstrip(':; ')}")
        return None, (image, preprocessing_for(Preprocessing("rgb", "stretch", scale=1 / 255), image, settings))
    if not isinstance(head, Head):
        raise ArgumentError("head is a function; check compares detections only through camloom's own heads")
    return head if head.gives == "objects" else None, (image, preprocessing)


def _batches(engine: Engine, feeds: Feeds) -> Iterator[tuple[int, Feeds]]:
    """min, opt and max, and then more at max until each sample has been seen."""
    axes = engine.batch_axes
    count, start = max((feeds[name].shape[axis] for name, axis in axes.items()), default=1), 0
    sizes = list(dict.fromkeys(engine.batch))
    while sizes or start < count:
        size = sizes.pop(0) if sizes else engine.batch.max
        samples = range(start, start + size)
        yield size, feeds | {name: feeds[name].take(samples, axis, mode="wrap") for name, axis in axes.items()}
        start += size


def _compare(
    report: Report, engine: Engine, reference: Reference, feeds: Feeds, limit: float, head: Head | None, score: float
) -> None:
    worst: dict[str, tuple[float, str]] = {}
    changes, failed = DetectionChanges(score), None
    for size, batch in _batches(engine, feeds):
        results, expected = engine.run(batch), reference.run(batch)
        for name, result in results.items():
            error = distance(result, expected[name])
            if error > worst.get(name, (-1, ""))[0]:
                worst[name] = error, f"{describe(result, expected[name])}, at batch {size}"
            failed = failed or ((batch, size) if error > limit else None)
        if head:
            head.largest_batch = size
            changes.add(*(head.decode(list(map(np.asarray, each.values())), None) for each in (results, expected)))
    divergence = failed and first_divergence(engine, reference, *failed, limit)
    if divergence and divergence.is_a_tie:
        report.notes.append(f"near-equal values are picked in another order, which is no fault, at {divergence.text}")
    elif divergence:
        report.findings.append(Finding("node", "the first node that diverges", divergence.text))
    elif failed:
        report.notes.append("no node diverges when each is looked at, so the fault is in fusing or compiling them")
    for name, (error, text) in worst.items():
        if error <= limit:
            report.passed.append(f'output "{name}": ' + (f"it {text}" if error else "identical"))
        elif divergence and divergence.is_a_tie:
            report.notes.append(f'output "{name}" follows that pick, and {text}')
        else:
            report.findings.append(Finding("output", f'output "{name}"', f"it {text}; the limit is {limit:g}"))
    if head and not (changes.same or changes.lost or changes.gained):
        report.notes.append("neither finds an object in this input, so no detections were compared")
    elif head and changes.ok:
        report.passed.append(f"detections: {changes}")
    elif head:
        report.findings.append(Finding("detections", "detections", str(changes)))
