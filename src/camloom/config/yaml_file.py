"""Settings from a YAML file."""

import os
import re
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
from camloom.errors import ArgumentError, CamloomError, quoted
from camloom.files import MAX_TEXT_BYTES, path_problem, read_text
from camloom.heads.zoo import KNOWN
from camloom.importing import split_named
from camloom.settings import SETTINGS, kinds
from camloom.video.limits import MAX_CLUSTER_CAMERAS, check_count

_MERGE = "tag:yaml.org,2002:merge"
# With aliases filled in, which could multiply a short file, or make it endless.
MAX_VALUES, MAX_CHARACTERS, _MAX_DEPTH = 300_000, 8 * MAX_TEXT_BYTES, 16


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's settings, checked, with its variables filled in and its paths taken from its own folder."""
    root, file = parse(path), _File(path)
    values: dict[str, Any] = {}
    for key_node, node in root.value:
        with file.at(key_node):
            key = _new_key(key_node, values)
            check_key(key)
            values[key] = file.cameras(node) if key == "cameras" else file.setting(key, node)
    return values


def parse(path: Path) -> yaml.MappingNode:
    """The file as nodes, which know their lines."""
    text = "\n".join(map(_with_spaces, read_text(path, "the config file").split("\n")))
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        line, problem = (
            error.problem_mark.line + 1 if error.problem_mark else 1,
            str(error.problem).removeprefix("but "),
        )
        advice = "write KEY: VALUE lines, indent with spaces and not tabs, and put odd values in single quotes"
        raise ArgumentError(f'"{path}", line {line} is not valid YAML: {problem:.100}; {advice}') from None
    except (OverflowError, ValueError, yaml.YAMLError):
        raise ArgumentError(
            f'"{path}" is not valid YAML: it has a control character or a bad escape; remove it'
        ) from None
    except RecursionError:
        raise ArgumentError(f'"{path}" is nested too deeply; settings are KEY: VALUE lines') from None
    if not isinstance(root, yaml.MappingNode):
        raise ArgumentError(f'"{path}" holds no settings; write KEY: VALUE lines, such as model: yolox-nano')
    return root


def _with_spaces(line: str) -> str:
    """In place of tabs and no-break spaces, but for a tab that indents, and a no-break space between two words."""
    rest = line.lstrip(" \t\xa0")
    indent = line[: len(line) - len(rest)] if rest[:1] not in ("", "#") else ""
    return indent.replace("\xa0", " ") + re.sub(r"\t|(?<!\w)\xa0|\xa0(?!\w)", " ", line[len(indent) :])


def _new_key(node: yaml.Node, seen: dict[str, Any]) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ArgumentError("a key is a list or a mapping; use plain names")
    if node.value in seen:
        raise ArgumentError(f"the key {quoted(node.value)} is given twice; keep one")
    return _text(node)


def _text(node: yaml.Node) -> str:
    if re.search(r"[\ud800-\udc7f\udd00-\udfff]", node.value):  # the other surrogates stand for a file name's bytes
        raise ArgumentError("an escape is no character; use single quotes, in which a backslash is itself")
    if not getattr(node, "style", None) and re.fullmatch(r"[\u2018-\u201e].*[\u2018-\u201e]", node.value):
        raise ArgumentError('a value is in curly quotes, which YAML takes as part of it; use straight ones, as in "a"')
    return node.value


def _plain(node: yaml.Node, text: Callable[[yaml.Node], str | None]) -> Any:
    """Scalars stay text, so that a camera called 007 or a label called no keeps its name."""
    values = characters = 0

    def read(node: yaml.Node, depth: int) -> Any:
        nonlocal values, characters
        values, characters = values + 1, characters + len(node.value)
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            raise ArgumentError(f"a setting has over {limit} with its aliases filled in; use fewer")
        if depth > _MAX_DEPTH:
            raise ArgumentError(f"a setting is nested too deeply; lists, mappings and << go up to {_MAX_DEPTH} deep")
        if node.tag.startswith("!"):
            raise ArgumentError("a value begins with a !tag, which camloom does not read; quote it, or use ${NAME}")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else text(node)
        if isinstance(node, yaml.SequenceNode):
            return [read(item, depth + 1) for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            characters += len(key.value)
            if key.tag != _MERGE:
                own[_new_key(key, own)] = read(item, depth + 1)
                continue
            for other in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(other, yaml.MappingNode):
                    raise ArgumentError("<< takes aliases of mappings; write <<: *NAME")
                for name, value in read(other, depth + 1).items():
                    merged.setdefault(name, value)
        return merged | own

    return read(node, 0)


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
        return self._discreetly(key, node, lambda value: _setting(key, value, self._folder))

    def cameras(self, node: yaml.Node) -> Any:
        if isinstance(node, yaml.ScalarNode):
            if not node.style and node.start_mark.line != node.end_mark.line:
                raise ArgumentError('cameras has several lines, which YAML joins into one; begin each with "- "')
            return self.setting("cameras", node)
        check_count(len(node.value), MAX_CLUSTER_CAMERAS)
        value = _plain(node, self._fill)
        try:
            return named_sources(value, self._folder)
        except CamloomError as error:
            failure = error
        for entry in node.value:  # to find the one at fault
            name, camera = entry if isinstance(node, yaml.MappingNode) else (None, entry)
            if not (name and name.tag == _MERGE):
                self._check_camera(name, camera)
        raise failure

    def _check_camera(self, name: yaml.Node | None, node: yaml.Node) -> None:
        def read(entry: Any) -> None:
            named_sources({name.value: entry} if name else [entry], self._folder)

        with self.at(name or node):
            self._discreetly(f"camera {quoted(name.value)}" if name else "a camera", node, read)

    def _fill(self, node: yaml.Node) -> str | None:
        if node not in self._filled:
            with self.at(node):
                self._filled[node] = expand(_text(node))
        return self._filled[node]

    def _discreetly(self, subject: str, node: yaml.Node, read: Callable[[Any], Any]) -> Any:
        """`read` the node's value. Of an error that a variable has a part in, only the advice is kept."""
        value = _plain(node, self._fill)
        try:
            return read(value)
        except CamloomError as error:
            failure = error
        names: dict[str, None] = {}

        def as_written(scalar: yaml.Node) -> str:
            names.update(dict.fromkeys(variables(scalar.value)))
            return scalar.value

        try:
            read(_plain(node, as_written))
        except CamloomError as error:
            if str(error) == str(failure):
                raise failure from None
        if not names:
            raise failure
        _, found, advice = str(failure).rpartition("; ")
        if not found or any(";" in os.environ.get(name, "") for name in names):
            advice = "check that value"
        raise type(failure)(f"{subject} is wrong with the value of {', '.join(names):.200}; {advice}")


def _setting(key: str, value: Any, folder: Path) -> Any:
    if value is None:
        return None
    if key == "cameras":
        return named_sources(value, folder)
    if key == "model" and not isinstance(value, str):
        raise ArgumentError("model is not one path or name; give an ONNX file")
    kind, value = (kinds.INPUT_FILE, value) if key == "model" else (SETTINGS[key].kind, convert(key, value))
    if kind in (kinds.CROP_MODELS, kinds.MODELS):
        return tuple(_crop_model(each, folder) for each in value)
    if kind is kinds.RECORD:
        return replace(value, to=_path(value.to, folder))
    if kind is kinds.TLS and value.ca_file:
        return replace(value, ca_file=_path(value.ca_file, folder))
    if kind.path == "code":
        return [_function(item, folder) for item in value] if kind.repeats else _function(value, folder)
    if kind is kinds.LIBRARIES:
        return [_path(item, folder) for item in value]
    if kind.path and isinstance(value, str) and value not in ("-", *KNOWN):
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
