"""From the models' names and the settings to models that are ready for pictures."""

import gc
import logging
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx

from camloom.config import CropModel, Settings
from camloom.config.crop_models import VOTES, blamed
from camloom.config.deepstream.models import overridden
from camloom.devices import Device
from camloom.engine import BatchProfile, Engine
from camloom.engine.backends.base import GpuMemoryError
from camloom.engine.choice import Choices, candidates, problem
from camloom.engine.engine import engine_for
from camloom.engine.file import is_engine_file, read_file
from camloom.engine.plugins import is_plan
from camloom.errors import BatchError, DeviceError, ModelError
from camloom.graph import exported_batch, inputs_of, load_model
from camloom.graph.exports.second_inputs import FED, with_second_inputs
from camloom.graph.exports.unbatched import with_batch_axes
from camloom.graph.loading import ModelSource, layers_of
from camloom.graph.network import inline_layers
from camloom.heads import Head, head_named, zoo
from camloom.heads.image_input import settle_input
from camloom.importing import import_source
from camloom.layers import registry
from camloom.pipeline.model.autodetect import is_known_head, limits_of, metadata_of, settle, without_nms
from camloom.pipeline.model.class_filter import ClassFilter
from camloom.pipeline.model.runner import Model
from camloom.pipeline.model.steps import chain
from camloom.settings import INHERITED, keys_for

log = logging.getLogger("camloom")
GPU_BATCH = 64
CPU_BATCH = 2  # larger batches fall out of the cache, and gain nothing
_CPU_CROP_BATCH = 8
_CROP_DETECTIONS = 20
_FLAG = r"--(head|task|labels|softmax|input-size)(?: (FILE\S+|pose|segment|obb|classify|embedding))?"


class Loader:
    """Everything that can be wrong is checked at once. `build` then makes the engine, which is the slow part."""

    def __init__(self, source: ModelSource, settings: Settings, resources: ExitStack) -> None:
        self._settings, self._resources = settings, resources
        head_name = head_named(settings.head).name if is_known_head(settings.head) else settings.head
        for module in settings.layers or ():
            import_source(module, "the layers")
        if isinstance(source, str) and source in zoo.KNOWN and not Path(source).is_file():
            head_name = head_name or zoo.KNOWN[source].head
            source = zoo.fetch(source)
        self._layers = layers_of(source)
        with registry.preferring(self._layers):
            graph, engine = _open(source, settings)
            self._engine = engine and resources.enter_context(engine)
            if not (engine or head_name):
                graph, settings = without_nms(graph, settings)
            self._graph, image, (head, preprocessing) = settle(graph, head_name, settings, engine)
        if engine and inputs_of(self._graph)[0].shape[1:] != engine.inputs[0].shape[1:]:
            log.info("the engine is built again from the file's graph, for that size")
            engine.close()
            self._engine = None
        if engine and engine.batch.max > 1 and isinstance(head, Head) and not head.takes_batches:
            raise ModelError(
                f"the engine takes batches of {engine.batch.max}, but the plugin of {head.name} fills in only the "
                "first picture; build it for a batch of 1"
            )
        classes = ClassFilter(head, settings, metadata_of(graph))
        self.model = Model(head, preprocessing, image.channels_last, classes, limits_of(settings))

    def place(self) -> str:
        """The engine's device, or the one that it is likely to get."""
        choices = candidates(self._settings.backend, self._settings.device)
        usable = (place for name, place in choices if not problem(name, place))
        return self._engine.device if self._engine else str(next(usable, Device(None)))

    def build(self, cpu_batch: int, device: str | None = None) -> Engine:
        if not self._engine:
            settings = replace(self._settings, device=device or self._settings.device)
            batch = settings.batch or (cpu_batch if (device or self.place()) == "cpu" else GPU_BATCH)
            with registry.preferring(self._layers):
                self._engine = self._resources.enter_context(_build(self._graph, settings, batch))
        self.model.engine = self._engine
        if isinstance(self.model.head, Head):
            self.model.head.largest_batch = self._engine.batch.max
        return self._engine


class Models:
    """A pipeline's own model, its further ones and its crop models, all on one device.

    `resources` closes their engines. With `others`, only the first is loaded, and the rest are theirs.
    """

    def __init__(
        self, source: ModelSource, settings: Settings, resources: ExitStack, others: "Models | None" = None
    ) -> None:
        self.first_resources = resources.enter_context(ExitStack())
        self._first = Loader(source, settings, self.first_resources)
        self.first, self._settings, self._resources = self._first.model, settings, resources
        self._named: dict[tuple[str, str], tuple[CropModel, Loader]] = others._named if others else {}
        self._is_new = not others
        for options in () if others else settings.models:
            sizes = {"all": {"min_size": options.min_size, "max_size": options.max_size}}
            has_sizes = options.entry().keys() & sizes["all"].keys()
            own = overridden({"filters": sizes} if has_sizes else {}, options.settings)
            self._load("model", options, {"max_detections": settings.max_detections} | own)
        for options in () if others else settings.crop_models:
            self._load("crop model", options, {"max_detections": _CROP_DETECTIONS} | options.settings)
        self.further, crops = (
            [(options, loader.model) for (its, _), (options, loader) in self._named.items() if its == kind]
            for kind in ("model", "crop model")
        )
        self.steps = chain(self.first, crops)

    def _load(self, kind: str, options: CropModel, given: dict[str, Any]) -> None:
        shared = {key: getattr(self._settings, key) for key in keys_for(INHERITED)}
        with blamed(options.name, kind), _notices_of(options.name, kind):
            loader = Loader(options.model, Settings(device=self._first.place(), **shared | given), self._resources)
            if kind == "crop model" and not self._settings.track and (options.every, options.votes) != (None, VOTES):
                log.warning("every and votes do nothing without track, so it runs in each frame")
        loader.model.classes.monitor.subject = f'{kind} "{options.name}"'
        if code := loader.model.code:
            code.stage = f"head:{options.name}.{code.name}"
        self._named[kind, options.name] = options, loader

    def build(self) -> Engine:
        engine = self._first.build(CPU_BATCH)
        log.info("%s %s (%s)", "running" if self._is_new else "loaded", engine, engine.reason)
        for (kind, name), (_, loader) in self._named.items() if self._is_new else ():
            with blamed(name, kind), _notices_of(name, kind):
                other = loader.build(CPU_BATCH if kind == "model" else _CPU_CROP_BATCH, engine.device)
                if other.gpu != engine.gpu:
                    raise DeviceError(f"it is on {other.device} and the frames are on {engine.device}; set device")
                log.info("running %s", other)
        return engine


@contextmanager
def _notices_of(name: str, kind: str) -> Iterator[None]:
    """Notices and refusals name the model's own settings, rather than the first model's flags."""
    thread = threading.get_ident()

    def rename(record: logging.LogRecord) -> bool:
        if record.thread == thread:
            text = re.sub(r"--(head|labels|input-size)", lambda flag: f"its {flag[1].replace('-', '_')}", record.msg)
            record.msg = f'{kind} "{name}": {text}'
        return True

    log.addFilter(rename)
    try:
        yield
    except ModelError as error:
        raise type(error)(re.sub(_FLAG, lambda flag: _own_flag(kind, name, *flag.groups()), str(error))) from None
    finally:
        log.removeFilter(rename)


def _own_flag(kind: str, name: str, key: str, value: str | None) -> str:
    return f"--{kind.replace(' ', '-')}s {name}.{key}={value or ('true' if key == 'softmax' else '...')}"


def _open(source: ModelSource, settings: Settings) -> tuple[onnx.ModelProto, Engine | None]:
    """An engine file is loaded as it was built, unless the settings need another profile or input size."""
    if not isinstance(source, str | Path) or not (is_engine_file(source) or is_plan(Path(source))):
        return with_batch_axes(with_second_inputs(load_model(source))), None
    if is_engine_file(source):
        stored = read_file(Path(source)).model
        if (graph := with_second_inputs(stored)) is not stored:
            log.info("the engine is built again from the file's graph; one that camloom build wrote would not be")
            return graph, None
        fed, size = metadata_of(graph).get(FED), settings.input_size
        if fed and size and size != settle_input(graph, None)[1].size:
            raise ModelError(
                f"the engine's {fed} is fixed; for another --input-size, build it again from the ONNX file"
            )
        if settings.batch or settings.input_size or any(None in spec.shape[1:] for spec in inputs_of(graph)):
            log.info("the engine is built again from the file's graph, for this batch and input size")
            return graph, None
    try:
        engine = load_engine(source, settings, threads=1, wait=False)
    except GpuMemoryError as error:
        if not is_engine_file(source):
            raise
        log.warning("the engine is built again from the file's graph: %s", str(error).partition(";")[0])
        return graph, None
    return engine.graph, engine


def load_engine(path: str | Path, settings: Settings, threads: int | None = None, wait: bool = True) -> Engine:
    """A setting that is at its default leaves the file's own choice standing."""
    chosen = settings.backend, settings.device, settings.precision
    backend, device, precision = (None if value == "auto" else value for value in chosen)
    compile = None if settings.compile else False
    size = settings.input_size if is_plan(Path(path)) else None
    given: dict[str, Any] = {"trust": settings.trust, "plugins": settings.plugins or (), "input_size": size or "auto"}
    return Engine.load(path, backend, device, precision, threads=threads, compile=compile, wait=wait, **given)


def _build(graph: onnx.ModelProto, settings: Settings, largest: int) -> Engine:
    """For the largest batch, or for half of it as often as the GPU's memory demands."""
    while True:
        try:
            return _build_for(graph, settings, largest)
        except GpuMemoryError:
            if largest == 1:
                raise
            log.warning("the GPU is out of memory at batch %d, so %d is tried; --batch sets it", largest, largest // 2)
        largest //= 2
        gc.collect()  # the failed engine's tensors, which its traceback held


def _build_for(graph: onnx.ModelProto, settings: Settings, largest: int) -> Engine:
    chosen, plugins = (settings.backend, settings.device, settings.precision), settings.plugins or ()
    try:
        # On the CPU, one-thread runs side by side beat one run on all the cores.
        return Engine.build(
            graph, (1, largest, largest), *chosen, plugins=plugins, threads=1, compile=settings.compile, wait=False
        )
    except BatchError as error:
        fixed = exported_batch(graph) or 1
        log.warning("the model runs at its fixed batch of %d, which may be slower: %s", fixed, error)
        choices = Choices(BatchProfile(fixed, fixed, fixed), *chosen, settings.compile)
        return engine_for(inline_layers(graph), choices, threads=1, plugins=plugins)
