"""nvinfer's two kinds of label file: a detector's has a line for each class, a classifier's one for each output."""

import os
from typing import Any

from camloom.config.deepstream.group import Group
from camloom.heads.labels import is_structured, names_of, read_lines

KEY = "labelfile-path"


def labels_of(keys: Group, gives: str | None) -> tuple[list[Any], int]:
    """The setting `labels` for each output, and the number of the first one's names.

    That is the path wherever camloom reads the file as nvinfer does, and the names otherwise. `gives` is the head's.
    """
    if not (path := keys.path(KEY)):
        return [], 0
    if not os.path.isfile(path) or gives == "text":  # noqa: PTH113 - a run says that it is missing; an import goes on
        return [str(path)], 0
    lines = read_lines(path)
    if is_structured(path):
        return [str(path)], len(lines)
    rows = [[name.strip() for name in line.strip().removesuffix(";").split(";")] for line in lines if line.strip()]
    if len(rows) == 1:
        lists = rows
        if gives == "objects" and len(rows[0]) > 1:
            keys.warn(KEY, "has all its names on one line, which in nvinfer names only class 0; here it names all")
    elif gives == "class" and max(map(len, rows)) > 1:
        lists = rows
    else:
        lists = [[row[0] for row in rows]]
        if gives == "class":
            keys.warn(KEY, "has a name on each line, which in nvinfer names only class 0; here it names all")
    return [str(path)] if lists == [names_of(lines)] else list(lists), len(lists[0])


def is_a_classifiers(keys: Group) -> bool:
    path = keys.path(KEY)
    return bool(path and os.path.isfile(path) and ";" in read_lines(path)[0].strip().removesuffix(";"))  # noqa: PTH113
