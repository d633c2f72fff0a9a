"""A YAML file as nodes, which know their lines, and a node as plain values."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import yaml

from camloom.config.slips import is_in_quotes
from camloom.errors import ArgumentError, quoted
from camloom.files import MAX_TEXT_BYTES, read_text

MERGE = "tag:yaml.org,2002:merge"
# With aliases filled in, which could multiply a short file.
MAX_VALUES, MAX_CHARACTERS = 300_000, 8 * MAX_TEXT_BYTES
_MAX_MERGE_DEPTH = 16
_ADVICE = {  # by a part of PyYAML's message
    "'\\t'": "indent with spaces, not tabs",
    "escape": "a backslash is an escape between double quotes, so write / or use single quotes",
    "another document": "remove the ---",
    "'`'": "remove the lines of ```",
}


class _Loader(yaml.SafeLoader):
    def compose_scalar_node(self, anchor: Any) -> yaml.ScalarNode:
        node = super().compose_scalar_node(anchor)
        node.value.encode(errors="surrogateescape")  # it raises at a surrogate that stands for no byte of a file's name
        return node


def parse(path: Path) -> yaml.MappingNode:
    lines = [_with_spaces(line) for line in read_text(path, "the config file").split("\n")]
    try:
        root = yaml.compose("\n".join(lines), _Loader)
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a password.
        number, problem = error.problem_mark.line + 1 if error.problem_mark else 1, error.problem or ""
        if ":" in problem or problem.startswith("mapping values"):
            _check_colons(path, lines[:number])
        advice = next((x for part, x in _ADVICE.items() if part in problem), "check the indents, and quote the value")
        problem = problem.removeprefix("but ")
        raise ArgumentError(f'"{path}", line {number} is not valid YAML: {problem:.100}; {advice}') from None
    except yaml.YAMLError:
        raise ArgumentError(f'"{path}" is not valid YAML: it holds a control character; remove it') from None
    except (OverflowError, ValueError):  # at an escape such as \UFFFFFFFF or \uD800
        raise ArgumentError(f'"{path}" is not valid YAML: an escape is no character; {_ADVICE["escape"]}') from None
    except RecursionError:
        raise ArgumentError(f'"{path}" is nested too deeply; settings are KEY: VALUE lines') from None
    if not isinstance(root, yaml.MappingNode):
        _check_colons(path, lines)
        raise ArgumentError(f'"{path}" holds no settings; write KEY: VALUE lines, such as model: yolox-nano')
    return root


def _with_spaces(line: str) -> str:
    """In place of tabs and no-break spaces, but for a tab that indents, and a no-break space between two words."""
    rest = line.lstrip(" \t\xa0")
    indent = line[: len(line) - len(rest)] if rest[:1] not in ("", "#") else ""
    return indent.replace("\xa0", " ") + re.sub(r"\t|(?<!\w)\xa0|\xa0(?!\w)", " ", line[len(indent) :])


def _check_colons(path: Path, lines: list[str]) -> None:
    for number, line in enumerate(lines, 1):
        if re.match(r" *\w[\w-]*(:(?!//)\S|\uff1a| *=)", line) and ": " not in line:
            raise ArgumentError(f'"{path}", line {number} is not valid YAML; put a colon and a space after the key')


def new_key(node: yaml.Node, seen: dict[str, Any]) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise ArgumentError("a key is a list or a mapping; use plain names")
    if node.value in seen:
        raise ArgumentError(f"the key {quoted(node.value)} is given twice; keep one")
    check_quotes(node)
    return node.value


def plain(node: yaml.Node, depth: int, text: Callable[[yaml.Node], str | None]) -> Any:
    """Scalars stay text, so that a camera called 007 or a label called no keeps its spelling.

    No setting nests beyond `depth`. Stopping there, and counting, keeps aliases from multiplying.
    """
    values = characters = 0

    def count(node: yaml.Node) -> None:
        nonlocal values, characters
        values, characters = values + 1, characters + len(node.value)
        if values > MAX_VALUES or characters > MAX_CHARACTERS:
            limit = f"{MAX_VALUES:,} values" if values > MAX_VALUES else f"{MAX_CHARACTERS:,} characters"
            raise ArgumentError(f"a setting has over {limit} with its aliases filled in; use fewer")

    def read(node: yaml.Node, depth: int, merges: int) -> Any:
        nonlocal characters
        count(node)
        if node.tag.startswith("!"):
            raise ArgumentError("a value begins with a !tag, which camloom does not read; quote it, or use ${NAME}")
        if isinstance(node, yaml.ScalarNode):
            return None if node.tag.endswith(":null") else text(node)
        if not depth:
            return {}
        if isinstance(node, yaml.SequenceNode):
            return [read(item, depth - 1, merges) for item in node.value]
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        _check_commas(cast(yaml.MappingNode, node))
        for key, item in node.value:
            characters += len(key.value)
            if key.tag != MERGE:
                own[new_key(key, own)] = read(item, depth - 1, merges)
                continue
            for other in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                if not isinstance(other, yaml.MappingNode) or merges == _MAX_MERGE_DEPTH:
                    raise ArgumentError(f"<< takes aliases of mappings, up to {_MAX_MERGE_DEPTH} deep; write <<: *NAME")
                for name, value in read(other, depth, merges + 1).items():
                    merged.setdefault(name, value)
        return merged | own

    return read(node, depth, 0)


def check_quotes(node: yaml.Node) -> None:
    if isinstance(node, yaml.ScalarNode) and not node.style and is_in_quotes(node.value):
        raise ArgumentError('a value is in curly quotes, which YAML takes as part of it; use straight ones, as in "a"')


def _check_commas(node: yaml.MappingNode) -> None:
    """YAML reads {score: 0,5} as a score of 0, and a key 5."""
    for (_, value), (key, nothing) in zip(node.value, node.value[1:], strict=False):
        is_split = value.tag.endswith(":int") and key.tag.endswith(":int") and nothing.value == ""
        if is_split and node.flow_style and key.start_mark.index == value.end_mark.index + 1:
            raise ArgumentError("a number has a comma in it; write decimals with a point, and pairs as [A, B]")
