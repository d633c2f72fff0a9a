"""The kinds of value that a setting can have. Each takes Python values, and text as flags and YAML give it."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral
from typing import Any, Literal, NamedTuple

from camloom.errors import ArgumentError, quoted
from camloom.importing import split_named

NO_LIMIT = 1e9
_MAX_FUNCTIONS = 64
_MIN_TILE, _MAX_TILE = 64, 16384
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_BYTES |= {"ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40}
_SWITCHES = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Kind(NamedTuple):
    metavar: str | None  # in --help. None makes the flag a switch
    allowed: str  # it follows "use" in an error, and stands in the reference table
    parse: Callable[[Any], Any]  # any built-in error that it raises means that the value is not allowed
    repeats: bool = False  # whether its flag may be given several times
    path: Literal["input", "output", "code"] | None = None  # in a config file, it starts at the file's folder
    secret: bool = False

    def read(self, key: str, value: Any) -> Any:
        try:
            return self.parse(value.tolist() if hasattr(value, "tolist") else value)  # NumPy's numbers
        except ArgumentError:
            raise
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            raise ArgumentError(f"{key} is {'wrong' if self.secret else quoted(value)}; use {self.allowed}") from None


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def number(low: float, high: float = NO_LIMIT, allowed: str = "", units: Mapping[str, float] | None = None) -> Kind:
    def parse(value: Any) -> float:
        if isinstance(value, str):
            value = _from_text(value.strip().lower(), units or {})
        if isinstance(value, bool) or not low <= value <= high:  # NaN fails too
            raise ValueError
        return float(value)

    return Kind("X", allowed or f"a number from {low:g} to {high:g}", parse)


def _from_text(word: str, units: Mapping[str, float]) -> float:
    if (match := re.fullmatch(r"([0-9.]+) *([a-z]+)", word)) and match[2] in units:
        return float(match[1]) * units[match[2]]
    top, slash, bottom = word.partition("/")
    return float(top) / float(bottom) if slash else float(top)


def whole(low: int, high: int | None = None) -> Kind:
    real = number(low, high or 1 << 63)

    def parse(value: Any) -> int:
        if not (result := real.parse(value)).is_integer():
            raise ValueError
        return int(result)

    return Kind("N", f"a whole number from {low} to {high}" if high else f"a whole number, {low} or more", parse)


def seconds(low: float, high: float = NO_LIMIT) -> Kind:
    limits = f"from {low:g} to {high:g}" if high < NO_LIMIT else "above 0" if 0 < low < 0.001 else f"from {low:g}"
    return number(low, high, f"seconds {limits}, or a time such as 500ms, 90s or 2m", _SECONDS)._replace(metavar="TIME")


def several(count: int, each: Kind, metavar: str, allowed: str) -> Kind:
    """So many numbers, or one that stands for all of them."""

    def parse(value: Any) -> tuple[Any, ...]:
        parts = value.strip("[]() ").split(",") if isinstance(value, str) else _listed(value)
        if len(parts) not in (1, count):
            raise ValueError
        return tuple(each.parse(part) for part in parts) * (count // len(parts))

    return Kind(metavar, allowed, parse)


def choice(*words: str) -> Kind:
    def parse(value: Any) -> str:
        return words[words.index(value.strip().lower().replace("centre", "center"))]

    return Kind("NAME", f"{', '.join(words[:-1])} or {words[-1]}", parse)


def _text(value: Any) -> str:
    if not isinstance(value := os.fspath(value), str) or not value or "\0" in value:
        raise ValueError
    return value


def text(metavar: str, allowed: str, secret: bool = False) -> Kind:
    """Taken as it is. A port or a token may be given as a number."""
    return Kind(metavar, allowed, lambda value: _text(str(value) if type(value) is int else value), secret=secret)


def name(allowed: str) -> Kind:
    """A word in any case, which the code that uses it checks."""
    return Kind("NAME", allowed, lambda value: _text(value.strip().lower()))


def structure(metavar: str, allowed: str) -> Kind:
    """It is passed on as it is, to a reader in camloom.config that knows the classes it becomes."""
    return Kind(metavar, allowed, lambda value: value, repeats=True)


def classes(most: int) -> Kind:
    """Labels and class ids, as text: one, a list, or several with commas between them."""

    def parse(items: Any) -> tuple[str, ...]:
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

    return Kind("CLASS,...", "labels or class ids", parse)


def _byte_count(value: Any) -> int:
    if isinstance(value, str) and (match := re.fullmatch(r"([0-9.]+) *([kmgt]i?|)b?", value.strip().lower())):
        value = round(float(match[1]) * _BYTES[match[2]])
    return whole(1).parse(value)


def _functions(value: Any) -> list[Any]:
    items = _listed(value)
    if len(items) > _MAX_FUNCTIONS or not all(callable(item) or _text(item.strip()) for item in items):
        raise ValueError
    return items


def _head(value: Any) -> Any:
    _functions([value])
    return value.strip().lower() if isinstance(value, str) and not split_named(value)[0] else value


def _labels(value: Any) -> str | list[str]:
    is_list = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return list(value) if is_list else _text(value)


def _remap(value: Any) -> dict[str, str | None]:
    if not isinstance(value, Mapping):
        pairs = [pair.split("=") for flag in _listed(value) for pair in flag.split(",")]
        return {old.strip(): new.strip() for old, new in pairs}
    if not all(isinstance(new, str | None) for new in value.values()):
        raise ValueError
    return {str(old): new for old, new in value.items()}


def _blank(value: Any) -> int:
    return whole(-1).parse({"first": 0, "last": -1}.get(str(value).strip().lower(), value))


def _tile(value: Any) -> int:
    if 0 < (side := whole(0, _MAX_TILE).parse(value)) < _MIN_TILE:
        raise ValueError
    return side


SWITCH = Kind(None, "true or false", lambda value: _SWITCHES[str(value).strip().lower()])
FRACTION = number(0, 1)
PIXELS = several(2, number(0), "H,W", "pixels, as one number or [height, width]")
BYTES = Kind("SIZE", "a size such as 500kB, 100MB or 1GiB", _byte_count)
INPUT_FILE = Kind("FILE", "a file's path", _text, path="input")
OUTPUT_FILE = INPUT_FILE._replace(path="output")
FOLDER = Kind("FOLDER", "a folder's path", _text, path="output")
FUNCTIONS = Kind(
    "FILE.py:FUNCTION", f"a function or FILE.py:FUNCTION, or a list of up to {_MAX_FUNCTIONS}", _functions, True, "code"
)
MODULES = Kind(
    "FILE.py", "a .py file or a module's name, or a list of them", lambda x: list(map(_text, _listed(x))), True, "code"
)
LIBRARIES = Kind(
    "FILE.so", "a library's path, or a list of them", lambda x: list(map(_text, _listed(x))), True, "input"
)
HEAD = Kind("NAME", "a head's name, a function, or FILE.py:FUNCTION", _head, path="code")
LABELS = Kind("FILE", "a file's path, or a list of names", _labels, path="input")
REMAP = Kind("OLD=NEW", "OLD=NEW pairs, or a mapping from old labels to new", _remap, repeats=True)
BLANK = Kind("ID", "first, last or a class id", _blank)
TILE = Kind("SIZE", f"pixels from {_MIN_TILE} to {_MAX_TILE}, or 0 for no tiles", _tile)
FILTERS = structure("CLASS.LIMIT=VALUE", "classes, each with its limits")
CROP_MODELS = structure("NAME[.SETTING]=VALUE", "names, each with a model or its settings")
REGIONS = structure("NAME=X,Y,...", "names, each with its points")
MODELS = structure("NAME[.SETTING]=VALUE", "names, each with a whole-frame model or its settings")
OUTLINE = Kind("X,Y,...", "a polygon's points", lambda value: value)
RECORD = structure("KEY=VALUE", "a folder, or to, when, before, after and keep")
TLS = structure("KEY=VALUE", "ca_file, fingerprint or verify: false")
