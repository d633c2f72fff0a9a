"""Settings from a YAML file."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from msgspec.structs import replace

from camloom.config.cameras import named_sources
from camloom.config.crop_models import CropModel
from camloom.config.environment import expand, variables
from camloom.config.settings import check_key, convert
from camloom.config.slips import path_problem
from camloom.config.yaml_syntax import MERGE, check_quotes, new_key, parse, plain
from camloom.errors import ArgumentError, CamloomError, quoted
from camloom.heads.zoo import KNOWN
from camloom.importing import split_named
from camloom.video.limits import MAX_CLUSTER_CAMERAS, check_count

_PATHS = ("model", "nvinfer", "labels", "out", "video", "font", "state")
# How deep a setting may nest. Any other has one level.
_DEPTHS = {"zones": 4, "lines": 4, "filters": 3, "crop_models": 5, "camera": 5, "cameras": 6}
_LISTS = ("cameras", "labels", "layers", "probe", "sink")
_MAX_CAMERA_KEYS = 32  # more than a camera has, so that a wrong one is still named


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's settings, checked, with its variables filled in and its paths taken from its own folder."""
    root, file = parse(path), _File(path)
    values: dict[str, Any] = {}
    for key_node, node in root.value:
        with file.at(key_node):
            key = new_key(key_node, values)
            check_key(key)
            values[key] = file.cameras(node) if key == "cameras" else file.setting(key, node)
    return values


class _File:
    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, path.absolute().parent
        self._placed: CamloomError | None = None
        self._filled: dict[yaml.Node, str | None] = {}  # an alias costs nothing more

    @contextmanager
    def at(self, node: yaml.Node) -> Iterator[None]:
        """Errors get the line of the innermost node."""
        try:
            yield
        except CamloomError as error:
            if error is not self._placed:
                self._placed = type(error)(f'"{self._path}", line {node.start_mark.line + 1}: {error}')
            raise self._placed from None

    def setting(self, key: str, node: yaml.Node) -> Any:
        is_bare = isinstance(node, yaml.ScalarNode) and not node.style
        if key in _LISTS and is_bare and node.start_mark.line != node.end_mark.line:
            raise ArgumentError(f'{key} has several lines, which YAML joins into one; begin each with "- "')
        return self._discreetly(key, node, _DEPTHS.get(key, 1), lambda value: _setting(key, value, self._folder))

    def cameras(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            return self.setting("cameras", node)
        check_count(len(node.value), MAX_CLUSTER_CAMERAS)
        if any(map(_is_long, node.value)):
            raise ArgumentError(f"a camera has over {_MAX_CAMERA_KEYS} entries; give it one source, and its options")
        value = plain(node, _DEPTHS["cameras"], self._fill)
        try:
            return named_sources(value, self._folder)
        except CamloomError as error:
            failure = error
        for entry in node.value:  # to find the one at fault
            name, camera = entry if isinstance(node, yaml.MappingNode) else (None, entry)
            if not (name and name.tag == MERGE):
                self._check_camera(name, camera)
        raise failure

    def _check_camera(self, name: yaml.Node | None, node: yaml.Node) -> None:
        def read(entry: Any) -> None:
            named_sources({name.value: entry} if name else [entry], self._folder)

        with self.at(name or node):
            self._discreetly(f"camera {quoted(name.value)}" if name else "a camera", node, _DEPTHS["camera"], read)

    def _fill(self, node: yaml.Node) -> str | None:
        if node not in self._filled:
            with self.at(node):
                check_quotes(node)
                self._filled[node] = expand(node.value) if "${" in node.value else node.value
        return self._filled[node]

    def _discreetly(self, subject: str, node: yaml.Node, depth: int, read: Callable[[Any], Any]) -> Any:
        """`read` the node's value. Of an error that a variable has a part in, only the advice is kept."""
        value = plain(node, depth, self._fill)
        try:
            return read(value)
        except CamloomError as error:
            failure = error
        names: dict[str, None] = {}

        def as_written(scalar: yaml.Node) -> str:
            names.update(dict.fromkeys(variables(scalar.value)))
            return scalar.value

        try:
            read(plain(node, depth, as_written))
        except CamloomError as error:
            if str(error) == str(failure):
                raise failure from None
        if not names:
            raise failure
        _, found, advice = str(failure).rpartition("; ")
        if not found or any(";" in os.environ.get(name, "") for name in names):
            advice = "check that value"
        raise type(failure)(f"{subject} is wrong with the value of {', '.join(names):.200}; {advice}")


def _is_long(item: yaml.Node | tuple[yaml.Node, yaml.Node]) -> bool:
    node = item[1] if isinstance(item, tuple) else item
    return isinstance(node, yaml.CollectionNode) and len(node.value) > _MAX_CAMERA_KEYS


def _setting(key: str, value: Any, folder: Path) -> Any:
    if value is None:
        return None
    if key == "cameras":
        return named_sources(value, folder)
    if key != "model":
        value = convert(key, value)
    elif not isinstance(value, str):
        raise ArgumentError("model is not one path or name; give an ONNX file")
    if key == "layers":
        return [_path(item, folder) if item.endswith(".py") else item for item in value]
    if key == "crop_models":
        return tuple(_crop_model(each, folder) for each in value)
    if key in ("probe", "sink"):
        return [_function(item, folder) for item in value]
    if key == "tls" and value.ca_file:
        return replace(value, ca_file=_path(value.ca_file, folder))
    if key == "head":
        return _function(value, folder)
    if key in _PATHS and isinstance(value, str) and value not in ("-", *KNOWN):
        return _path(value, folder)
    return value


def _crop_model(chosen: CropModel, folder: Path) -> CropModel:
    settings = {key: _setting(key, value, folder) for key, value in chosen.settings.items()}
    return replace(chosen, model=_setting("model", chosen.model, folder), settings=settings)


def _function(text: str, folder: Path) -> str:
    file, rest = split_named(text)
    return _path(file, folder) + rest if file.endswith(".py") else text


def _path(text: str, folder: Path) -> str:
    if problem := path_problem(text := text.rstrip("\n"), folder):
        raise ArgumentError(f"the path {problem}")
    return str(folder / os.path.expanduser(text))  # noqa: PTH111 - pathlib's raises at "~name" of no user
