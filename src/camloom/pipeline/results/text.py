"""A piece of JSON for each row of a table, and the compiled functions that write such pieces.

Each function that writes takes the address at which to begin, and returns the one after its last byte. Numbers are
already rounded to a few places, so their digits are those of a whole number, which is far quicker than a float's.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from camloom.runtime.cpu import U8, inline, kernel, pointer
from camloom.runtime.native import copy_bytes

NUMBER_BYTES = 22  # at most, with a sign, a point and a comma
_MINUS, _POINT, _ZERO = b"-.0"


class Text(NamedTuple):
    """A member of an object, or an item of a list, begins with its comma. A row that has none is empty."""

    spans: Any  # int64 [N,2]: the addresses of each row's first byte, and of the one after its last
    owner: Any  # of that memory

    @classmethod
    def of(cls, pieces: Iterable[bytes]) -> "Text":
        parts = list(pieces)
        data = np.frombuffer(b"".join(parts), np.uint8)
        return cls.cut(data, np.cumsum([data.ctypes.data, *map(len, parts)]))

    @classmethod
    def quoted(cls, strings: Iterable[str]) -> "Text":
        """What stands between each one's quotes."""
        return cls.of(msgspec.json.encode(string)[1:-1] for string in strings)

    @classmethod
    def cut(cls, owner: Any, cuts: Any) -> "Text":
        """Rows that follow each other."""
        return cls(cuts.repeat(2)[1:-1].reshape(-1, 2), owner)

    def take(self, rows: Any) -> "Text":
        return Text(self.spans[rows], self.owner)


NO_TEXT = Text(np.empty((0, 2), np.int64), None)


def joined(parts: Sequence[Text], opening: bytes = b"", closing: bytes = b"") -> Text:
    """Each row's parts. With an opening, that takes the place of the first comma, in the rows that have any."""
    if len(parts) < 2 and not opening:
        return parts[0] if parts else NO_TEXT
    ends = np.frombuffer(opening + closing, np.uint8)
    return Text.cut(*_join(np.stack([part.spans for part in parts], 1), ends, len(opening)))


def packed(spans: Any) -> tuple[Any, Any]:
    """The rows, one after the other in new memory, and their cuts."""
    return _join(np.ascontiguousarray(spans[:, None]), np.frombuffer(b"", np.uint8), 0)


@kernel
def _join(spans: Any, ends: Any, opening_bytes: int) -> tuple[Any, Any]:
    data, cuts = room(len(spans), size_of(spans.reshape(-1, 2)) + len(spans) * len(ends))
    first = np.int64(ends.ctypes.data)
    for row in range(len(spans)):
        at = cuts[row]
        for start, stop in spans[row]:
            is_first = opening_bytes > 0 and at == cuts[row] and start < stop
            at = span(span(at, first, first + opening_bytes * is_first), start + is_first, stop)
        cuts[row + 1] = span(at, first + opening_bytes, first + len(ends)) if at > cuts[row] else at
    return data, cuts


@inline
def room(rows: int, size: int) -> tuple[Any, Any]:
    """Memory, and the cuts between its rows, of which the first is set."""
    data, cuts = np.empty(size, np.uint8), np.empty(rows + 1, np.int64)
    cuts[0] = data.ctypes.data
    return data, cuts


@inline
def size_of(spans: Any) -> int:
    size = 0
    for row in range(len(spans)):
        size += spans[row, 1] - spans[row, 0]
    return size


@intrinsic(prefer_literal=True)
def literal(_context: Any, at: Any, string: Any) -> Any:
    def generate(target: Any, builder: Any, _signature: Any, args: Any) -> Any:
        size = args[0].type(len(string.literal_value))
        source = target.insert_const_string(builder.module, string.literal_value)
        cgutils.raw_memcpy(builder, builder.inttoptr(args[0], cgutils.voidptr_t), source, size, 1)
        return builder.add(args[0], size)

    return (types.int64(types.int64, string), generate) if isinstance(string, types.StringLiteral) else None


@inline
def span(at: int, start: int, stop: int) -> int:
    copy_bytes(at, start, stop - start)
    return at + stop - start


@inline
def items(at: int, start: int, stop: int) -> int:
    """Without the first comma."""
    return span(at, min(start + 1, stop), stop)


@kernel
def number(at: int, value: int, places: int) -> int:
    """`value` over 10 to the power of `places`, without the zeros that would end it."""
    text, ten, rest = pointer(at, U8), np.uint64(10), np.uint64(abs(value))
    text[0] = _MINUS
    while places > 1 and not rest % ten:
        rest, places = rest // ten, places - 1
    count, left = 1, rest // ten
    while left or count <= places:
        left, count = left // ten, count + 1
    end = (value < 0) + count + (places > 0)
    for index in range(end - 1, (value < 0) - 1, -1):
        if places and index == end - 1 - places:
            text[index] = _POINT
        else:
            text[index], rest = np.uint64(_ZERO) + rest % ten, rest // ten
    return at + end


@inline
def decimal(at: int, value: float, places: int) -> int:
    return number(at, np.int64(np.rint(value * 10**places)), places)


@inline
def name(at: int, names: Any, index: int) -> int:
    """What stands between a label's quotes. A class without a name is called by its id."""
    return span(at, names[index, 0], names[index, 1]) if 0 <= index < len(names) else number(at, index, 0)


@inline
def name_bytes(names: Any, index: int) -> int:
    return names[index, 1] - names[index, 0] if 0 <= index < len(names) else NUMBER_BYTES


@inline
def class_of(at: int, names: Any, class_id: int) -> int:
    at = number(literal(at, '"class_id":'), class_id, 0)
    return literal(name(literal(at, ',"label":"'), names, class_id), '"')
