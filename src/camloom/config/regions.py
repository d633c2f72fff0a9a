"""Zones and lines, from the ways in which flags, YAML, JSON and Python write them."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from itertools import combinations, pairwise
from typing import Any

from camloom.errors import ArgumentError, quoted, unknown_key
from camloom.settings import kinds
from camloom.video.ipc.messages import MAX_SIDE
from camloom.video.source import Region

MAX_REGIONS = 32  # of each kind, for one camera
MAX_POINTS = 64
MAX_NAME_LENGTH = 64
MAX_CLASSES = 256
_MAX_TEXT = 64 * MAX_POINTS
_OPTIONS = {
    "classes": kinds.classes(MAX_CLASSES),
    "anchor": kinds.choice("bottom", "center"),
    "margin": kinds.number(0, 2, "a share of a box's height, from 0 to 2"),
    "dwell": kinds.seconds(0.1),
}
_KEYS = ("points", *_OPTIONS)
_EXAMPLES = {"zones": "0,0 200,0 200,100", "lines": "0,100 200,100"}
Point = tuple[float, float]


def read_regions(key: str, value: Any) -> tuple[Region, ...]:
    """`key` is "zones" or "lines". `value` maps names to points or to _KEYS, or lists "NAME=POINTS" texts."""
    entries = [value] if isinstance(value, str) else value
    if not isinstance(entries, Mapping | list | tuple):
        raise _misshapen(key, value)
    if len(entries) > MAX_REGIONS:
        raise ArgumentError(f"there are {len(entries)} {key}, over the limit of {MAX_REGIONS} a camera; use fewer")
    regions: dict[str, Region] = {}
    for name, entry in entries.items() if isinstance(entries, Mapping) else [_named(key, x) for x in entries]:
        name = _name(key, name)
        if name in regions:
            raise ArgumentError(f"{key[:-1]} {quoted(name)} is given twice; give each its own name")
        try:
            regions[name] = _region(key, name, entry)
        except ArgumentError as error:
            raise ArgumentError(f"{key[:-1]} {quoted(name)}: {error}") from None
    return tuple(regions.values())


def plain_region(region: Region) -> dict[str, Any]:
    """As a config file or a request would give it."""
    plain = Region("", ())
    return {key: getattr(region, key) for key in _KEYS if getattr(region, key) != getattr(plain, key)}


def _misshapen(key: str, value: Any) -> ArgumentError:
    shown = quoted(value) if isinstance(value, str) else f"a {type(value).__name__} with no name"
    return ArgumentError(f'{key} holds {shown}; map names to points, or write "NAME={_EXAMPLES[key]}"')


def _named(key: str, entry: Any) -> tuple[str, Any]:
    if isinstance(entry, Region):
        return entry.name, plain_region(entry)
    if not isinstance(entry, str) or "=" not in entry:
        raise _misshapen(key, entry)
    name, _, points = entry.rpartition("=")
    return name.strip(), points


def _name(key: str, name: Any) -> str:
    if not isinstance(name, str) or not name.isprintable() or not name.strip() or len(name) > MAX_NAME_LENGTH:
        raise ArgumentError(f"a {key[:-1]}'s name is {quoted(name)}; use 1 to {MAX_NAME_LENGTH} printable characters")
    return name


def _region(key: str, name: str, entry: Any) -> Region:
    fields = entry if isinstance(entry, Mapping) else {"points": entry}
    for field in fields:
        if field not in _KEYS:
            raise ArgumentError(unknown_key(field, _KEYS))
    points = _outline(key, _points(key, fields.get("points")))
    options = {
        field: kind.read(field, fields[field]) for field, kind in _OPTIONS.items() if fields.get(field) is not None
    }
    if key == "lines" and "dwell" in options:
        raise ArgumentError("it has dwell, but nothing stays on a line; put it under zones")
    return Region(name, points, **options)


def read_region(value: Any) -> Region:
    """A camera's `region`: a polygon, or a mapping with its points and an anchor."""
    if isinstance(value, Region):
        return value
    if isinstance(value, Mapping) and (strange := value.keys() - {"points", "anchor"}):
        raise ArgumentError(f"region: {unknown_key(min(strange, key=str), ('points', 'anchor'))}")
    try:
        return _region("zones", "region", value)
    except ArgumentError as error:
        raise ArgumentError(f"region: {error}") from None


def _points(key: str, value: Any) -> tuple[Point, ...]:
    advice = f'write x,y pairs, such as "{_EXAMPLES[key]}"'
    too_many = ArgumentError(f"it has over {MAX_POINTS} points, the limit; use a simpler shape")
    items = _listed(value)
    if isinstance(items, str):
        if len(items) > _MAX_TEXT:
            raise too_many
        items = _words(items)
    if not isinstance(items, list | tuple) or not items:
        raise ArgumentError(f"it has no points; {advice}")
    if len(items) > 2 * MAX_POINTS:
        raise too_many
    groups = [_words(item[:_MAX_TEXT]) if isinstance(item, str) else _listed(item) for item in items]
    groups = [group if isinstance(group, list | tuple) else [group] for group in groups]
    # YAML reads [0,0 200,0] as "0", "0 200" and "0", so text may be cut anywhere.
    for item, group in zip(items, groups, strict=True):
        if len(group) != 2 and not isinstance(item, str) and isinstance(_listed(item), list | tuple):
            raise ArgumentError(f"a point has {len(group)} numbers; {advice}")
    numbers = [_coordinate(number, advice) for group in groups for number in group]
    if len(numbers) > 2 * MAX_POINTS:
        raise too_many
    if len(numbers) % 2:
        raise ArgumentError(f"its points have {len(numbers)} numbers, an odd count; {advice}")
    return tuple(zip(numbers[::2], numbers[1::2], strict=True))


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;()\[\]]+", text)


def _number(value: Any) -> float:
    """NaN for what is no number, since it fails every comparison."""
    if not isinstance(value := _listed(value), bool):
        with suppress(OverflowError, TypeError, ValueError):
            return float(value)
    return math.nan


def _coordinate(value: Any, advice: str) -> float:
    if math.isnan(number := _number(value)):
        raise ArgumentError(f"a coordinate is {quoted(value)}; {advice}")
    if not 0 <= number <= MAX_SIDE:
        raise ArgumentError(f"a coordinate is {number:g}, outside the frame; use its pixels, or fractions from 0 to 1")
    return number


@lru_cache(2 * MAX_REGIONS)  # through YAML's aliases, many cameras have the same
def _outline(key: str, given: tuple[Point, ...]) -> tuple[Point, ...]:
    if len(given) >= 4 and {x for x, _ in given} <= {0, 1} and any(y > 1 for _, y in given):
        raise ArgumentError('its points look like fractions with decimal commas; write "0.1,0.5 0.9,0.5"')
    points = [point for at, point in enumerate(given) if not at or point != given[at - 1]]
    if key == "zones" and len(points) > 1 and points[0] == points[-1]:
        points.pop()
    least = 3 if key == "zones" else 2
    if len(set(points)) < least:
        raise ArgumentError(f'it needs {least} different points, and has {len(set(points))}; write "{_EXAMPLES[key]}"')
    numbers = [number for point in points for number in point]
    # As pixels, it would be a speck in the corner, which counts nothing and says nothing.
    if max(map(abs, numbers)) < 2 and (beyond := [number for number in numbers if not 0 <= number <= 1]):
        raise ArgumentError(f"a coordinate is {beyond[0]:g} among fractions; keep them all from 0 to 1, or use pixels")
    if key == "zones":
        if not any(_turn(points[0], points[1], point) for point in points[2:]):
            raise ArgumentError("its points lie on one line; give it an area, or put it under lines")
        for (a, b), (c, d) in combinations(pairwise([*points, points[0]]), 2):
            if _turn(a, b, c) * _turn(a, b, d) < 0 and _turn(c, d, a) * _turn(c, d, b) < 0:
                raise ArgumentError("its edges cross; list the corners in their order around it")
    return tuple(points)


def _turn(a: Point, b: Point, c: Point) -> float:
    return round((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0]), 12)
