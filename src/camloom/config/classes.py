"""The classes that a zone, a line or a crop model takes."""

from collections.abc import Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from camloom.errors import ArgumentError, quoted


def read_classes(value: Any, most: int) -> tuple[str, ...]:
    """Labels and class ids, as text: one, a list, or several with commas between them."""
    items = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(items, str):
        items = items.split(",", most)
    elif isinstance(items, Set):
        items = sorted(items, key=str)
    else:
        items = list(items) if isinstance(items, Iterable) and not isinstance(items, Mapping) else [items]
    if not 0 < len(items) <= most:
        raise ArgumentError(f"classes has {len(items)} entries; list 1 to {most}, or leave it out for all")
    for item in items:
        is_id = isinstance(item, Integral) and not isinstance(item, bool) and 0 <= int(item) < 2**31
        if not (is_id or (isinstance(item, str) and 0 < len(item.strip()) <= 256)):
            raise ArgumentError(f"a class is {quoted(item)}; use a label, or a class id")
    return tuple(dict.fromkeys(str(item).strip() for item in items))
