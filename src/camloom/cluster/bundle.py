"""A pipeline's models and settings as one bundle, from which a worker on any machine can start."""

import os
import pickle
import sys
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import cloudpickle
from msgspec.structs import replace

from camloom.cluster.code import Code, located
from camloom.config import CropModel, Settings
from camloom.config.crop_models import blamed
from camloom.engine.file import is_engine_file, read_file
from camloom.engine.plugins import is_plan
from camloom.errors import ArgumentError, one_line
from camloom.graph.loading import layers_of, load_model
from camloom.heads import zoo
from camloom.importing import split_named
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes
from camloom.pipeline.model.autodetect import is_known_head
from camloom.pipeline.sinks.mqtt.address import with_absolute_files
from camloom.settings import DRIVER, SETTINGS


@dataclass
class File:
    name: str
    data: bytes


@dataclass
class Named:
    """FILE.py or a module, perhaps with :FUNCTION."""

    text: str


@dataclass
class Bundle:
    code: Code
    pickled: bytes  # it can be read only once the code is in place

    def unpack(self, folder: Path) -> dict[str, Any]:
        """The arguments of a Pipeline."""
        root = self.code.unpack(folder / "code")
        try:
            values, layers = pickle.loads(self.pickled)
            for layer in layers:
                registry.register(getattr(import_module(layer[0]), layer[1]) if isinstance(layer, tuple) else layer)
        except Exception as error:  # the user's code
            problem = f"{type(error).__name__}: {one_line(error)}"
            raise ArgumentError(
                f"your code does not load there ({problem}); install what it needs on every node"
            ) from None
        return _unpacked(values, root, folder)


def _unpacked(value: Any, root: Path, folder: Path) -> Any:
    if isinstance(value, File):
        (path := folder / str(id(value)) / value.name).parent.mkdir()
        path.write_bytes(value.data)
        return str(path)
    if isinstance(value, Named):
        return located(value.text, root)
    if isinstance(value, dict):
        return {key: _unpacked(item, root, folder) for key, item in value.items()}
    return [_unpacked(item, root, folder) for item in value] if isinstance(value, list) else value


class Packer:
    def __init__(self) -> None:
        self._code, self._has_objects = Code(), False
        self._layers: dict[str, Any] = {}

    def pack(self, model: Any, settings: Settings) -> Bundle:
        values = {key: getattr(settings, key) for key, each in SETTINGS.items() if DRIVER not in each.scopes}
        values = self._settings(values | {"model": model})
        for key, kind in (("models", "model"), ("crop_models", "crop model")):
            values[key] = {each.name: self._named_model(each, kind) for each in values[key]}
        if settings.record:
            values["record"] = replace(settings.record, to=str(Path(settings.record.to).absolute()))
        if self._has_objects or self._layers:
            self._code.add_imported()
        try:
            return Bundle(self._code, cloudpickle.dumps((values, list(self._layers.values()))))
        except Exception as error:  # whatever the user's functions hold
            raise ArgumentError(
                f"a probe, head or layer cannot be sent to the workers ({one_line(error)}); name it as FILE.py:FUNCTION"
            ) from None

    def _named_model(self, chosen: CropModel, kind: str) -> dict[str, Any]:
        with blamed(chosen.name, kind):
            return self._settings(chosen.entry())

    def _settings(self, values: dict[str, Any]) -> dict[str, Any]:
        model = values["model"]
        if isinstance(model, str) and model in zoo.KNOWN and not Path(model).is_file():
            values |= {"model": zoo.fetch(model), "head": values.get("head") or zoo.KNOWN[model].head}
        values["model"] = self._model(values["model"])
        for key in (
            key for key, each in SETTINGS.items() if each.kind.path == "input" and isinstance(values.get(key), str)
        ):
            values[key] = _file(values[key], f"the {key} file")
        if values.get("head") and not is_known_head(values["head"]):
            values["head"] = self._function(values["head"], "the head")
        if values.get("probe"):
            values["probe"] = [self._function(each, "the probe") for each in values["probe"]]
        if values.get("layers"):
            values["layers"] = [Named(self._code.add_named(each, "the layers")) for each in values["layers"]]
        if values.get("plugins"):
            values["plugins"] = [_file(each, "the plugin library") for each in values["plugins"]]
        if values.get("video"):
            values["video"] = str(Path(values["video"]).absolute())
        if values.get("mqtt"):
            values["mqtt"] = with_absolute_files(values["mqtt"])
        return values

    def _model(self, source: Any) -> Any:
        is_path = isinstance(source, str | os.PathLike)
        if is_path and is_plan(Path(source)):
            return _file(source, "the model")
        is_built = is_path and is_engine_file(source)
        graph = read_file(Path(source)).model if is_built else load_model(source)
        known = registry.known() | dict(layers_of(source))
        for layer in filter(None, (known.get(node.op_type) for node in custom_nodes(graph))):
            if not layer.__module__.startswith("camloom."):
                self._layers[layer.name] = _by_name(layer) or layer
        return _file(source, "the model") if is_built else graph

    def _function(self, given: Any, what: str) -> Any:
        if not isinstance(given, str):
            self._has_objects = True
            return given
        source, rest = split_named(given)
        return Named(self._code.add_named(source, what) + rest) if source else given


def _by_name(layer: Any) -> tuple[str, str] | None:
    """A module's layer may hold what cannot be pickled, such as a library's handle."""
    module = sys.modules.get(layer.__module__)
    if not module or Path(getattr(module, "__file__", "")).stem != layer.__module__.rpartition(".")[2]:
        return None
    return next(((layer.__module__, name) for name, value in vars(module).items() if value is layer), None)


def _file(name: Any, what: str) -> File:
    try:
        return File(Path(name).name, Path(name).read_bytes())
    except OSError as error:
        raise ArgumentError(f'{what} "{name}" cannot be read: {one_line(error)}; check the path') from None
