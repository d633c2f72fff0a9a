"""Settings from a YAML file."""

import os
from pathlib import Path
from typing import Any

import yaml

from camloom.config.cameras import named_sources
from camloom.config.settings import check_key, convert
from camloom.errors import ArgumentError, CamloomError, quoted
from camloom.files import read_text
from camloom.heads.zoo import KNOWN

_PATHS = ("model", "labels", "out", "video")


def read_yaml(path: Path) -> dict[str, Any]:
    """The file's settings, checked, with its paths taken from its own folder."""
    root = _parse(path)
    values: dict[str, Any] = {}
    for key_node, node in root.value:
        try:
            key = _new_key(key_node, values)
            check_key(key)
            values[key] = _setting(key, _plain(node), path.absolute().parent)
        except CamloomError as error:
            raise type(error)(f'"{path}", line {key_node.start_mark.line + 1}: {error}') from None
    return values


def _parse(path: Path) -> yaml.MappingNode:
    text = read_text(path, "the config file")
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or "it holds a control character"
        advice = "indent with spaces, not tabs" if "\\t" in problem else "check the indents, and quote the value"
        raise ArgumentError(f'"{path}"{where} is not valid YAML: {problem:.100}; {advice}') from None
    except RecursionError:
        raise ArgumentError(f'"{path}" is nested too deeply; settings are KEY: VALUE lines') from None
    if not isinstance(root, yaml.MappingNode):
        raise ArgumentError(f'"{path}" holds no settings; write KEY: VALUE lines, such as model: yolox-nano')
    return root


def _new_key(node: yaml.Node, seen: dict[str, Any]) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ArgumentError("a key is a list or a mapping; use plain names")
    if node.value in seen:
        raise ArgumentError(f"the key {quoted(node.value)} is given twice; keep one")
    return node.value


def _plain(node: yaml.Node, depth: int = 0) -> Any:
    """Scalars stay text, so that a camera called 007 or a label called no keeps its spelling."""
    if isinstance(node, yaml.ScalarNode):
        return None if node.tag.endswith(":null") else node.value
    if depth:  # no setting nests further, and stopping here keeps aliases from multiplying
        return {}
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, depth + 1) for item in node.value]
    mapping: dict[str, Any] = {}
    for key, item in node.value:
        mapping[_new_key(key, mapping)] = _plain(item, depth + 1)
    return mapping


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
        return [_setting("out", item, folder) if item.endswith(".py") else item for item in value]
    if key in _PATHS and isinstance(value, str) and value not in ("-", *KNOWN):
        return str(folder / os.path.expanduser(value))  # noqa: PTH111 - pathlib's raises at "~name" of no user
    return value
