"""DeepStream's files as groups of keys: GLib key files, their YAML form, and tables of sources."""

import csv
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from camloom.config.deepstream.group import Entry, Group
from camloom.config.deepstream.report import KeyReport
from camloom.config.yaml_file import MAX_CHARACTERS, MAX_VALUES, parse
from camloom.errors import ArgumentError
from camloom.files import CONFIG_SUFFIXES, YAML_SUFFIXES, read_text

_MAX_GROUPS, _MAX_KEYS = 4096, 1024  # YAML's aliases could multiply them
DEEPSTREAM_SUFFIXES = (*CONFIG_SUFFIXES, ".pbtxt")
_TRITONS = {  # both are protobuf text
    r"^[ \t]*infer_config[ \t:]*(\{|$)": "a config of nvinferserver, DeepStream's element for Triton",
    r"^(platform|max_batch_size)[ \t]*:": "a model config of Triton",
}


def is_config(name: Any) -> bool:
    """Whether a model is named like a config file."""
    return isinstance(name, str | os.PathLike) and str(name).lower().endswith(DEEPSTREAM_SUFFIXES)


def read_groups(path: Path, report: KeyReport) -> dict[str, Group]:
    groups = _yaml(path, report) if path.suffix.lower() in YAML_SUFFIXES else _key_file(path, report)
    if len(groups) > _MAX_GROUPS:
        raise ArgumentError(f'"{path}" has over {_MAX_GROUPS} groups; is it the right file?')
    return groups


def _key_file(path: Path, report: KeyReport) -> dict[str, Group]:
    """No message quotes a line, which may hold a password."""
    groups: dict[str, Group] = {}
    group = None
    text = read_text(path, "the config file")
    if kind := next((kind for pattern, kind in _TRITONS.items() if re.search(pattern, text, re.MULTILINE)), None):
        raise ArgumentError(
            f"\"{path}\" is {kind}, and camloom reads only nvinfer's; give the ONNX file from Triton's model "
            "repository as --model, with --labels, --scale and --mean as that config has them"
        )
    for number, line in enumerate(text.split("\n"), 1):
        line = line.lstrip("\ufeff").lstrip()  # files that were joined have a BOM in the middle
        key, equals, value = line.partition("=")
        if not line or line.startswith("#"):
            continue
        if match := re.fullmatch(r"\[([^\[\]]+)\]\s*", line):
            name = _name(match[1], number)
            group = groups.setdefault(name, Group(name, path, number, report))
        elif problem := _problem(line, key if equals else "", group):
            raise ArgumentError(f'"{path}", line {number} {problem}')
        elif group:
            group.entries[_name(key.rstrip(), number)] = Entry(value.lstrip(), path, number)
    return groups


def _problem(line: str, key: str, group: Group | None) -> str | None:
    if line.startswith((";", "//")):
        return "is a comment that DeepStream refuses; begin it with #"
    if line.startswith("["):
        return "is no [group] alone on its line; close the bracket, and move what follows it"
    if not key:
        return "is neither [group], key=value nor a # comment; is it a DeepStream config?"
    return None if group else "has a key before any group; begin the file with a group such as [property]"


def _yaml(path: Path, report: KeyReport) -> dict[str, Group]:
    groups: dict[str, Group] = {}
    keys = characters = 0
    for title, body in parse(path).value[: _MAX_GROUPS + 1]:
        line = title.start_mark.line + 1
        name = _name(_scalar(path, title, "a group's name"), line)
        if not (isinstance(body, yaml.MappingNode) or body.tag.endswith(":null")) or len(body.value) > _MAX_KEYS:
            raise ArgumentError(f'"{path}", line {line}: {name} is no group of keys; is it a DeepStream config?')
        group = groups.setdefault(name, Group(name, path, line, report))
        for key, value in body.value if isinstance(body, yaml.MappingNode) else ():
            word = _name(_scalar(path, key, "a key"), key.start_mark.line + 1)
            group.entries[word] = Entry(_scalar(path, value, word), path, key.start_mark.line + 1, escaped=False)
            keys, characters = keys + 1, characters + len(value.value)
        if keys > MAX_VALUES or characters > MAX_CHARACTERS:
            raise ArgumentError(f'"{path}" is too large with its aliases filled in; is it the right file?')
    return groups


def _scalar(path: Path, node: yaml.Node, what: str) -> str:
    if not isinstance(node, yaml.ScalarNode):
        advice = "give one value, with ; between the items of a list"
        raise ArgumentError(f'"{path}", line {node.start_mark.line + 1}: {what} is a YAML list or mapping; {advice}')
    return node.value


def _name(text: str, line: int) -> str:
    """Fit for a message. What is no name may be the rest of a wrapped line, with a camera's password."""
    return text if re.fullmatch(r"[\w .-]{1,80}", text) else f"(the text in line {line})"


def read_table(path: Path, report: KeyReport) -> list[Group]:
    """The sources of a YAML config: a row of keys, and then a row for each source."""
    lines = enumerate(read_text(path, "the table of sources").split("\n"), 1)
    rows: dict[int, list[str]] = {}
    with suppress(csv.Error):
        rows = {number: next(csv.reader([line])) for number, line in lines if line.strip()[:1] not in ("", "#")}
    if not rows or len(rows) > _MAX_GROUPS or max(map(len, rows.values())) > _MAX_KEYS:
        raise ArgumentError(f'"{path}" is no table of sources; give a row of keys, and a row for each source')
    (first, keys), *sources = rows.items()
    groups: list[Group] = []
    for number, row in sources:
        groups.append(group := Group(f"source{len(groups)}", path, number, report))
        cells = zip(keys, map(str.strip, row), strict=False)
        group.entries = {_name(key.strip(), first): Entry(cell, path, number, False) for key, cell in cells if cell}
    return groups
