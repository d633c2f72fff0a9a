"""Names for class ids: from the user, from the model, or COCO's."""

import ast
import logging
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from types import MappingProxyType
from typing import Any

import msgspec
import yaml

from camloom.errors import ArgumentError, quoted, suggest
from camloom.files import MAX_TEXT_BYTES, YAML_SUFFIXES, read_text

log = logging.getLogger("camloom")
COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)
_COCO_GAPS = (0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83)  # of its own ids, which run to 90
_ID = "[0-9]{1,5}"
_MAX_NAME_LENGTH = 256  # in YAML, whose aliases could multiply one
_NUMBERED = re.compile(rf"({_ID})( ?[:,] *|[ \t]+)(\D.*)")
# Markup, a Git LFS pointer, or a program's list. Read as names, these would give wrong labels.
_NOT_NAMES = re.compile(r"""(?m)\A(<[!?h]|\{\\|version https://)|\w ?\{$|^ *["'].+["'][,;]?$""")


def _at_sparse_ids(names: Sequence[str]) -> tuple[str, ...]:
    each = iter(names)
    return tuple("" if class_id in _COCO_GAPS else next(each) for class_id in range(len(names) + len(_COCO_GAPS)))


SPARSE_COCO = _at_sparse_ids(COCO.split(","))


class Labels(dict[int, str]):
    """A class without a name is called by its id."""

    dropped: Set[int] = frozenset()
    merged: Mapping[int, int] = MappingProxyType({})  # classes that have been given another's label, and so its id

    def __missing__(self, class_id: int) -> str:
        return str(class_id)

    def ids_of(self, label: str, class_count: int | None, subject: str) -> list[int]:
        """The classes that have this label, or else the one that has it as its id. "#7" is an id among digits too."""
        forms, number = (label, unicodedata.normalize("NFC", label)), label.removeprefix("#")
        ids = [class_id for class_id, name in self.items() if name in forms]
        if not ids and number.isdecimal() and len(number) < 10 and int(number) < (class_count or math.inf):
            ids = [int(number)]
        if not ids:
            known = dict.fromkeys(filter(None, self.values()))
            advice = suggest(label, known)[:200] if known else "the classes have no names, so give an id"
            raise ArgumentError(f"{subject} names the class {quoted(label)}, which the model lacks; {advice}")
        if ids[0] in self.dropped:
            raise ArgumentError(f"{subject} names the class {quoted(label)}, which remap drops; leave it out")
        return ids

    def remapped(self, changes: Mapping[str, str | None], class_count: int | None) -> "Labels":
        """Each key is a label or a class id. A class that is mapped to nothing is dropped."""
        labels = Labels(self)
        for old, new in changes.items():
            ids = self.ids_of(old, class_count, "remap")
            labels.update(dict.fromkeys(ids, new or ""))
            labels.dropped |= set(() if new else ids)
        unchanged = {name: class_id for class_id, name in reversed(self.items()) if name and labels[class_id] == name}
        labels.merged = {x: unchanged[name] for x, name in labels.items() if name in unchanged and name != self[x]}
        return labels


def is_structured(path: Path) -> bool:
    return path.suffix.lower() in (".json", *YAML_SUFFIXES)


def read_lines(path: Path) -> list[str]:
    """As they are, since a space may be a symbol of an alphabet. YAML and JSON give a line for each class."""
    subject = f'the label file "{path}"'
    if not (bare := (text := read_text(path, "the label file")).strip()):
        raise ArgumentError(f"{subject} is empty; write one class name a line")
    is_literal = bare[-1] in "]}" and re.match(r"""[\[{]\s*(["']\w|[0-9]+: )""", bare)
    if not (is_structured(path) or is_literal or re.search(r"(?m)^names:", bare)):
        if _NOT_NAMES.search(bare):
            raise ArgumentError(f"{subject} holds markup or quotes; save it as plain text, with one class name a line")
        return text.rstrip("\n").split("\n")
    is_json = path.suffix.lower() == ".json"
    try:  # BaseLoader leaves every scalar text, so that a label called no stays one
        names = _listed(msgspec.json.decode(text) if is_json else yaml.load(text, yaml.BaseLoader))
    except (OverflowError, RecursionError, ValueError, msgspec.DecodeError, yaml.YAMLError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"is not valid {'JSON' if is_json else 'YAML'}" + (f" in line {mark.line + 1}" if mark else "")
        raise ArgumentError(f"{subject} {problem}; mend it, or write one class name a line in a .txt file") from None
    if not any(names):
        raise ArgumentError(f'{subject} holds no class names; give a list of them, or map ids to them: {{"0": "car"}}')
    return names


def _listed(value: Any) -> list[str]:
    """From a list, a map between ids and names, or Ultralytics' or Hugging Face's file around one. Else none."""
    for key in ("names", "id2label"):
        if isinstance(value, dict) and isinstance(value.get(key), dict | list):
            value = value[key]
    if isinstance(value, dict):
        pairs = list(value.items())
        if not all(map(_is_id, value)):
            pairs = [(number, name) for name, number in pairs]
        if not all(_is_id(number) for number, _ in pairs):
            return []
        by_id = {int(number): name for number, name in pairs}
        value = _in_order(by_id) if len(by_id) == len(pairs) else []
    if not isinstance(value, list) or not all(type(name) in (str, int) for name in value):
        return []
    names = list(map(str, value))
    return [] if any(len(name) > _MAX_NAME_LENGTH or re.search(r"[\n\ud800-\udfff]", name) for name in names) else names


def _is_id(value: Any) -> bool:
    return type(value) in (str, int) and bool(re.fullmatch(_ID, str(value)))


def _in_order(by_id: Mapping[int, str]) -> list[str]:
    return [by_id.get(class_id, "") for class_id in range(max(by_id, default=-1) + 1)]


def names_by_id(by_id: Mapping[int, str], class_count: int) -> tuple[str, ...]:
    return tuple(by_id.get(class_id, "") for class_id in range(class_count))


def names_of(lines: list[str]) -> list[str]:
    """One name a line, after its id or not, or all on one line. Comments, and blank lines at the end, are left out."""
    text = "\n".join(line for line in lines if not re.match(r"# +\S", line))
    text = unicodedata.normalize("NFC", re.sub("[\u200b\ufeff]", "", text).replace("\xa0", " ")).rstrip()
    between = "\n" if "\n" in text else ";" if ";" in text else ","
    names = [name.strip() for name in (text.removesuffix(between) or text).split(between)]
    if any(len(name) > 1 and name.endswith((",", ";")) for name in names):
        raise ArgumentError("a line of the label file ends in a comma or semicolon; write one bare class name a line")
    return _without_ids(list(filter(None, names))) or names


def _without_ids(lines: list[str]) -> list[str] | None:
    """None unless the lines count up from 0 or 1. With just a space, "1 euro" and "2 euro" are names."""
    rows = [row for line in lines if (row := _NUMBERED.fullmatch(line))]
    ids, names = [int(row[1]) for row in rows], [row[3].strip() for row in rows]
    if len(rows) < 2 or ids[0] > 1 or ids != sorted(set(ids)):
        return None
    if any(row[2] == " " for row in rows) and (ids[0] or len(set(names)) < len(names)):
        return None
    if bare := [line for line in lines if not _NUMBERED.fullmatch(line)]:
        raise ArgumentError(f"the label {quoted(bare[0])} has no id, but others have; give it one, or remove its line")
    return _in_order(dict(zip(ids, names, strict=True)))


def names_in(metadata: Mapping[str, str]) -> list[str]:
    """The class names that Ultralytics' exporters store in a model, as a Python literal."""
    try:
        names = ast.literal_eval(metadata.get("names", "")[:MAX_TEXT_BYTES])
        return [str(names[index]) for index in range(len(names))] if isinstance(names, dict | list) else []
    except (LookupError, MemoryError, RecursionError, SyntaxError, TypeError, ValueError):
        return []


def choose_labels(
    given: Sequence[str] | None, metadata: Mapping[str, str], class_count: int | None, usual: Sequence[str] = ()
) -> Labels:
    names = list(given or names_in(metadata) or usual)
    if usual == SPARSE_COCO and len(names) == COCO.count(",") + 1:  # the usual file of COCO's names has no gaps
        names = list(_at_sparse_ids(names))
    if not names and class_count == COCO.count(",") + 1:
        log.info("the model has %d classes and no names for them, so COCO's are used; --labels overrides", class_count)
        names = COCO.split(",")
    # A blank line holds a class's place, unless the count shows that it is only spacing.
    if len(names) != class_count and sum(map(bool, names)) == class_count:
        names = list(filter(None, names))
    if names and class_count is not None and len(names) != class_count:
        log.warning("there are %d labels for the model's %d classes; check --labels", len(names), class_count)
    return Labels({index: name for index, name in enumerate(names) if name})
