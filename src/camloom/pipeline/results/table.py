"""A batch's objects as columns. Heads fill the table, later stages add columns, and the sinks serialize it."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import numpy as np

from camloom.pipeline.results.text import (
    NO_TEXT,
    NUMBER_BYTES,
    Text,
    class_of,
    decimal,
    joined,
    literal,
    name_bytes,
    number,
    packed,
    room,
    size_of,
    span,
)
from camloom.runtime.cpu import inline, kernel

BOX_PLACES, SCORE_PLACES = 2, 6
NO_TRACKS = np.empty(0, np.int64)
_OBJECT_BYTES = 64 + 7 * NUMBER_BYTES  # without its label and its further columns


class Column(Protocol):
    """A new kind of result is a new one of these, and a field of `Detection`."""

    def take(self, rows: Any) -> "Column": ...

    def serialize(self, key: str) -> Text:
        """Each object's member. It is asked only if events are written, or someone reads the frames."""


class Table(NamedTuple):
    """Picture i has the rows from `ends[i]` up to `ends[i + 1]`, best score first. All arrays are contiguous."""

    ends: Any  # int64 [B+1]
    sizes: Any  # int64 [B,2]: each picture's width and height
    boxes: Any  # float64 [N,4]: x1, y1, x2, y2, finite, within the picture and never empty
    scores: Any  # float64 [N]
    class_ids: Any  # int32 [N]
    track_ids: Any = NO_TRACKS  # int64 [N], with 0 for none
    names: Text = NO_TEXT  # of the classes
    columns: Mapping[str, Column] = MappingProxyType({})  # by their keys in an event

    def take(self, ends: Any, rows: Any) -> "Table":
        """Some rows, in their order."""
        if len(rows) == len(self.scores):
            return self
        track_ids = self.track_ids[rows] if len(self.track_ids) else NO_TRACKS
        columns = {key: column.take(rows) for key, column in self.columns.items()}
        some = self.boxes.take(rows, 0), self.scores[rows], self.class_ids[rows]
        return Table(ends, self.sizes, *some, track_ids, self.names, columns)

    def with_columns(self, **columns: Column) -> "Table":
        return self._replace(columns={**self.columns, **columns})

    @property
    def pictures(self) -> Any:
        """Each row's."""
        return np.arange(len(self.ends) - 1).repeat(self.ends[1:] - self.ends[:-1])

    def spread(self, places: Any, sizes: Any) -> "Table":
        """Its pictures at these rising places, among empty ones."""
        counts = np.zeros(len(sizes) + 1, np.int64)
        counts[places + 1] = np.diff(self.ends)
        return self._replace(ends=counts.cumsum(), sizes=sizes)

    def serialize(self, others: Sequence["Table"] = ()) -> Text:
        """Each picture's objects, with those that other models found in it."""
        if not (others := [table for table in others if len(table.scores)]):
            data, cuts = self._rows()
            return Text.cut(data, cuts[self.ends])
        tables = [self, *others]
        texts = [Text.cut(*table._rows()) for table in tables]
        order = np.lexsort(np.concatenate([(-table.scores, table.pictures) for table in tables], 1))
        data, cuts = packed(np.concatenate([text.spans for text in texts])[order])
        return Text.cut(data, cuts[sum(table.ends for table in tables)])

    def _rows(self) -> tuple[Any, Any]:
        further = joined([column.serialize(key) for key, column in self.columns.items()])
        return _objects(self.boxes, self.scores, self.class_ids, self.track_ids, self.names.spans, further.spans)


def empty_table(sizes: Any, names: Text = NO_TEXT) -> Table:
    ends = np.zeros(len(sizes) + 1, np.int64)
    return Table(ends, sizes, np.empty((0, 4)), np.empty(0), np.empty(0, np.int32), NO_TRACKS, names)


def concatenated(tables: Sequence[Table]) -> Table:
    """Of one head."""
    first = tables[0]
    if len(tables) == 1:
        return first
    ends = np.concatenate([[0], *(np.diff(table.ends) for table in tables)]).cumsum()
    arrays = map(np.concatenate, zip(*(table[1:6] for table in tables), strict=True))
    filled: Any = [table.columns for table in tables if len(table.scores)] or [{}]  # an empty one may lack some
    columns = {key: _concatenated([each[key] for each in filled]) for key in filled[0]}
    return Table._make([ends, *arrays, first.names, columns])


def _concatenated(columns: list[Any]) -> Column:
    """Named tuples that begin with an array, unless they have a way of their own."""
    if hasattr(first := columns[0], "concatenated"):
        return first.concatenated(columns)
    return first._make([np.concatenate([column[0] for column in columns]), *first[1:]])


@inline
def of_class(table: Any, class_id: int) -> Any:
    """A table has an entry for each of the first classes, and then one for all others."""
    return table[class_id] if 0 <= class_id < len(table) else table[-1]


@kernel
def _objects(boxes: Any, scores: Any, class_ids: Any, track_ids: Any, names: Any, further: Any) -> tuple[Any, Any]:
    size = size_of(further)
    for class_id in class_ids:
        size += _OBJECT_BYTES + name_bytes(names, class_id)
    data, cuts = room(len(scores), size)
    for row in range(len(scores)):
        at = class_of(literal(cuts[row], ",{"), names, class_ids[row])
        at = literal(decimal(literal(at, ',"score":'), scores[row], SCORE_PLACES), ',"box":[')
        for side in range(4):
            at = literal(decimal(at, boxes[row, side], BOX_PLACES), ",")
        at = literal(at - 1, "]")
        if len(track_ids) and track_ids[row]:
            at = number(literal(at, ',"track_id":'), track_ids[row], 0)
        if len(further):
            at = span(at, further[row, 0], further[row, 1])
        cuts[row + 1] = literal(at, "}")
    return data, cuts
