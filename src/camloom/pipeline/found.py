"""A batch's objects as flat arrays, in their pictures' pixels: what the tracker and the zones work on."""

from typing import Any, NamedTuple

from camloom.ops._core.cpu import inline


class Found(NamedTuple):
    """Picture i has the rows from `ends[i]` up to `ends[i + 1]`, best score first. All arrays are contiguous."""

    ends: Any  # int64 [B+1]
    sizes: Any  # int64 [B,2]: each picture's width and height
    boxes: Any  # float64 [N,4]: x1, y1, x2, y2, finite, within the picture and never empty
    scores: Any  # float64 [N]
    class_ids: Any  # int32 [N]


@inline
def of_class(table: Any, class_id: int) -> Any:
    """A table has an entry for each of the first classes, and then one for all others."""
    return table[class_id] if 0 <= class_id < len(table) else table[-1]
