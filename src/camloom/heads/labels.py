"""Names for class ids: from the user, from the model, or COCO's."""

import ast
import logging
import math
from collections.abc import Mapping, Sequence, Set
from pathlib import Path

from camloom.errors import ArgumentError, quoted, suggest
from camloom.files import MAX_TEXT_BYTES, read_text

log = logging.getLogger("camloom")
COCO = (
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,stop sign,parking meter,"
    "bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,backpack,umbrella,handbag,tie,suitcase,frisbee,"
    "skis,snowboard,sports ball,kite,baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,"
    "cup,fork,knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,oven,toaster,sink,"
    "refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush"
)


class Labels(dict[int, str]):
    """A class without a name is called by its id."""

    dropped: Set[int] = frozenset()

    def __missing__(self, class_id: int) -> str:
        return str(class_id)

    def ids_of(self, label: str, class_count: int | None, subject: str) -> list[int]:
        """The classes that have this label, or else the one that has it as its id. "#7" is an id among digits too."""
        ids, number = [class_id for class_id, name in self.items() if name == label], label.removeprefix("#")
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
        return labels


def read_lines(path: Path) -> list[str]:
    """As they are, since a space may be a symbol of an alphabet."""
    if not (text := read_text(path, "the label file")).strip():
        raise ArgumentError(f'the label file "{path}" is empty; write one class name a line')
    return text.rstrip("\n").split("\n")


def names_of(lines: list[str]) -> list[str]:
    """One name a line, or all on one line with ";" between them. Blank lines at the end are left out."""
    text = "\n".join(lines).rstrip()
    return [name.strip() for name in (text.split("\n") if "\n" in text else text.removesuffix(";").split(";"))]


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
    if not names and class_count == COCO.count(",") + 1:
        log.info("the model has %d classes and no names for them, so COCO's are used; --labels overrides", class_count)
        names = COCO.split(",")
    # A blank line holds a class's place, unless the count shows that it is only spacing.
    if len(names) != class_count and sum(map(bool, names)) == class_count:
        names = list(filter(None, names))
    if names and class_count is not None and len(names) != class_count:
        log.warning("there are %d labels for the model's %d classes; check --labels", len(names), class_count)
    return Labels({index: name for index, name in enumerate(names) if name})
