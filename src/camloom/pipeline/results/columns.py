"""The further columns of a table."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from camloom.pipeline.results.table import SCORE_PLACES, Column, Table
from camloom.pipeline.results.text import (
    NUMBER_BYTES,
    Text,
    class_of,
    decimal,
    joined,
    literal,
    name,
    name_bytes,
    room,
)
from camloom.runtime.cpu import kernel


def _opening(key: str, bracket: bytes) -> bytes:
    return b"," + msgspec.json.encode(key) + b":" + bracket


class Numbers(NamedTuple):
    """A list for each object, or a list of lists. An object whose first number is NaN has none."""

    values: Any  # floats, [N,K] or [N,P,K]
    places: int

    def take(self, rows: Any) -> "Numbers":
        return Numbers(self.values[rows], self.places)

    def serialize(self, key: str) -> Text:
        values, is_nested = self.values, self.values.ndim == 3
        lists = _lists(
            np.ascontiguousarray(values if is_nested else values[:, None], np.float64), self.places, is_nested
        )
        return joined([Text.cut(*lists)], _opening(key, b"["), b"]")


class Data(NamedTuple):
    """A custom head's further columns."""

    records: Any  # [N], with a field for each, which may be an array

    def take(self, rows: Any) -> "Data":
        return Data(self.records[rows])

    def serialize(self, key: str) -> Text:
        members = [joined([_items(self.records[name])], _opening(name, b"")) for name in self.records.dtype.names]
        return joined(members, _opening(key, b"{"), b"}")


def _items(values: Any) -> Text:
    """Each row as JSON, with null for NaN and infinity. A float32 keeps the 7 digits that it really has."""
    if values.dtype == np.float32:
        with np.errstate(all="ignore"):
            values = values.astype(np.float64)
            scale = 10 ** np.clip(6 - np.floor(np.log10(np.abs(values))), 0, 60)
            values = np.rint(values * scale) / scale
    data = np.frombuffer(b"\n" + msgspec.json.Encoder().encode_lines(values.tolist()), np.uint8).copy()
    cuts = np.flatnonzero(data == ord("\n"))
    data[cuts] = ord(",")
    return Text.cut(data, data.ctypes.data + cuts)


class Same(NamedTuple):
    """One member for all objects."""

    rows: int
    member: Text

    def take(self, rows: Any) -> "Same":
        return Same(len(rows), self.member)

    def serialize(self, key: str) -> Text:
        return Text(self.member.spans.repeat(self.rows, 0), self.member.owner)


class Sparse(NamedTuple):
    """A column that only some objects have."""

    rows: Any  # int64 [N]: each object's place in it, or -1
    column: Column

    def take(self, rows: Any) -> "Sparse":
        return Sparse(self.rows[rows], self.column)

    def serialize(self, key: str) -> Text:
        has_one, spans = self.rows >= 0, np.zeros((len(self.rows), 2), np.int64)
        text = self.column.take(self.rows[has_one]).serialize(key)
        spans[has_one] = text.spans
        return Text(spans, text.owner)


class Either(NamedTuple):
    """Several `Sparse` columns, of which at most one has each object."""

    columns: Sequence[Sparse]

    def take(self, rows: Any) -> "Either":
        return Either([column.take(rows) for column in self.columns])

    def serialize(self, key: str) -> Text:
        return joined([column.serialize(key) for column in self.columns])


def layout_of(table: Table) -> str:
    """In words, what a head has given for each object. Only a user's head can change that between its calls."""
    parts = []
    for key, column in sorted(table.columns.items()):
        if isinstance(column, Numbers):
            parts.append(f"{column.values.shape[1]} {'embedding values' if key == 'embedding' else key}")
        elif isinstance(column, Data):
            kinds = column.records.dtype
            parts += [f"{name} as {kinds[name].base}{list(kinds[name].shape) or ''}" for name in kinds.names]
    return " and ".join(parts) or "only a box"


class Readings(NamedTuple):
    """What a classifier or an OCR model has said of each object. A class is a text of one symbol."""

    lengths: Any  # int32 [N], with -1 for nothing
    tokens: Any  # int32 [N,L]
    scores: Any  # float64 [N], or none at all
    names: Text  # of the tokens

    def take(self, rows: Any) -> "Readings":
        scores = self.scores[rows] if len(self.scores) else self.scores
        return Readings(self.lengths[rows], self.tokens[rows], scores, self.names)


class Texts(NamedTuple):
    """Of several models, of which at most one has read each object."""

    readings: Sequence[Readings]

    def take(self, rows: Any) -> "Texts":
        return Texts([each.take(rows) for each in self.readings])

    def serialize(self, key: str) -> Text:
        return joined([Text.cut(*_texts(*each[:3], each.names.spans)) for each in self.readings])


class Attributes(NamedTuple):
    readings: Mapping[str, Readings]  # by the crop model's name

    def take(self, rows: Any) -> "Attributes":
        return Attributes({model: each.take(rows) for model, each in self.readings.items()})

    def serialize(self, key: str) -> Text:
        parts = [
            joined([Text.cut(*_classes(*each[:3], each.names.spans))], _opening(model, b"{"), b"}")
            for model, each in self.readings.items()
        ]
        return joined(parts, _opening(key, b"{"), b"}")


class Children(NamedTuple):
    """What each crop model has found. In its table, the parents stand in the place of pictures."""

    tables: Sequence[Table]
    parents: Any  # int64 [N]: each object's place there

    def take(self, rows: Any) -> "Children":
        return Children(self.tables, self.parents[rows])

    def serialize(self, key: str) -> Text:
        parts = [table.serialize() for table in self.tables]
        return joined([part.take(self.parents) for part in parts], _opening(key, b"["), b"]")


@kernel
def _lists(values: Any, places: int, is_nested: bool) -> tuple[Any, Any]:
    data, cuts = room(len(values), values.size * (NUMBER_BYTES + 3))
    for row in range(len(values)):
        at = cuts[row]
        for outer in range(values.shape[1] if values[row, 0, 0] == values[row, 0, 0] else 0):
            for inner in range(values.shape[2]):
                at = literal(at, ",[") if is_nested and not inner else literal(at, ",")
                at = decimal(at, values[row, outer, inner], places)
            at = literal(at, "]") if is_nested else at
        cuts[row + 1] = at
    return data, cuts


@kernel
def _texts(lengths: Any, tokens: Any, scores: Any, names: Any) -> tuple[Any, Any]:
    size = len(lengths) * (32 + NUMBER_BYTES)
    for row in range(len(lengths)):
        for place in range(lengths[row]):
            size += name_bytes(names, tokens[row, place])
    data, cuts = room(len(lengths), size)
    for row in range(len(lengths)):
        at = cuts[row]
        if lengths[row] >= 0:
            at = literal(at, ',"text":"')
            for place in range(lengths[row]):
                at = name(at, names, tokens[row, place])
            at = literal(at, '"')
            at = decimal(literal(at, ',"text_score":'), scores[row], SCORE_PLACES) if len(scores) else at
        cuts[row + 1] = at
    return data, cuts


@kernel
def _classes(lengths: Any, tokens: Any, scores: Any, names: Any) -> tuple[Any, Any]:
    size = 0
    for row in range(len(lengths)):
        size += 48 + 2 * NUMBER_BYTES + name_bytes(names, tokens[row, 0]) if lengths[row] > 0 else 0
    data, cuts = room(len(lengths), size)
    for row in range(len(lengths)):
        at = cuts[row]
        if lengths[row] > 0:
            at = class_of(literal(at, ","), names, tokens[row, 0])
            at = decimal(literal(at, ',"score":'), scores[row], SCORE_PLACES)
        cuts[row + 1] = at
    return data, cuts
