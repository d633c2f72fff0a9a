"""A group of a DeepStream file. It reads values by GLib's rules, and remembers which keys no one has asked for."""

import difflib
import math
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from camloom.config.deepstream.report import KeyReport
from camloom.errors import ArgumentError, quoted
from camloom.files import path_problem

_Value = TypeVar("_Value")
_ESCAPES = {"s": " ", "n": "\n", "t": "\t", "r": "\r", "\\": "\\", ";": ";"}
_QUOTE = "[\"'\u2018-\u201e]"
_MOST = (1 << 31) - 1
_MAX_UNKNOWN = 32  # in a group, for which the nearest known key is looked for


class Entry(NamedTuple):
    text: str
    file: Path  # as the user named it
    line: int
    escaped: bool = True  # in a key file, but not in YAML


class Group:
    def __init__(self, name: str, file: Path, line: int, report: KeyReport) -> None:
        self.name, self.file, self.line, self.report = name, file, line, report
        self.entries: dict[str, Entry] = {}
        self._asked: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def take(self, key: str) -> Entry | None:
        self._asked.add(key)
        return self.entries.get(key)

    def _read(self, key: str, form: str, read: Callable[[Entry], _Value]) -> _Value | None:
        if (entry := self.take(key)) is None:
            return None
        try:
            return read(entry)
        except ValueError:
            hint = ", and put the comment on a line of its own" if "#" in entry.text else ""
            if re.search("[0-9],[0-9]", entry.text) and "decimal" in form:
                hint = f", with a point in decimals and no comma{hint}"
            raise self.refusal(key, f"is {quoted(entry.text)}; use {form}{hint}") from None

    def _words(self, key: str, read: Callable[[Entry], _Value]) -> _Value | None:
        """Its message leaves the value out, which may be a password."""
        try:
            return read(entry) if (entry := self.take(key)) else None
        except ValueError:
            raise self.refusal(key, "has a lone \\, but a backslash is an escape here; write / or \\\\") from None

    def text(self, key: str) -> str | None:
        text = self._words(key, _unescaped)
        if text and re.fullmatch(f"{_QUOTE}.*{_QUOTE}", text.strip()):
            raise self.refusal(key, "is in quotes, which DeepStream takes as part of the value; remove them")
        if text and self.entries[key].escaped and re.search(r"\s#(?![0-9])", self.entries[key].text):
            raise self.refusal(key, "has a comment, which DeepStream takes as part of the value; give it its own line")
        return text or None

    def texts(self, key: str) -> list[str]:
        return self._words(key, _items) or []

    def path(self, key: str) -> Path | None:
        """From the folder of the file itself, behind any link to it. There is no ~, and there are no variables."""
        if not (text := self.text(key)):
            return None
        folder = self.entries[key].file.resolve().parent
        if problem := path_problem(text, folder):
            raise self.refusal(key, problem)
        return folder / (text if os.path.lexists(folder / text) else text.rstrip())

    def integer(self, key: str, default: int = 0, low: int = 0, high: int = _MOST) -> int:
        form = f"a whole number from {low}" + (f" to {high}" if high < _MOST else "")
        value = self._read(key, form, lambda entry: _integer(entry.text, low, high))
        return default if value is None else value

    def integers(self, key: str, low: int = 0) -> list[int]:
        form = f"whole numbers from {low}, with ; between them"
        return self._read(key, form, lambda entry: [_integer(item, low, _MOST) for item in _items(entry)]) or []

    def number(self, key: str, default: float, low: float = -1e9, high: float = 1e9) -> float:
        form = "a decimal number" + (f" from {low:g}" if low > -1e9 else "") + (f" to {high:g}" if high < 1e9 else "")
        value = self._read(key, form, lambda entry: _number(entry.text, low, high))
        return default if value is None else value

    def numbers(self, key: str) -> list[float]:
        form = "decimal numbers with ; between them"
        return self._read(key, form, lambda entry: [_number(item, -1e6, 1e6) for item in _items(entry)]) or []

    def flag(self, key: str) -> bool:
        words = ["0", "1", "false", "true"]
        return bool(self._read(key, "0 or 1", lambda entry: words.index(entry.text.strip()) % 2))

    def ignore(self, reason: str, *keys: str) -> None:
        """List those of the keys that are there as irrelevant."""
        for key in keys:
            if entry := self.take(key):
                self.report.ignore(entry.file, key if self.name == "property" else f"{self.name}.{key}", reason)

    def ignore_all(self, reason: str) -> None:
        self.report.ignore(self.file, f"[{self.name}]", reason)
        self._asked.update(self.entries)

    def ignore_rest(self) -> None:
        """Where DeepStream has keys by the dozen, only those that look mistyped get a warning."""
        for key, nearest in self._unasked(cutoff=0.9).items():
            if nearest or key.startswith("("):
                self._warn_unknown(key, nearest)
            else:
                self.ignore("camloom has no such setting", key)

    def is_enabled(self, default: int = 0) -> bool:
        if not (enabled := self.integer("enable", default)):
            self.ignore_all("it is not enabled")
        return bool(enabled)

    def warn(self, key: str | None, text: str) -> None:
        self.report.warnings[self._about(key, text)] = None

    def refusal(self, key: str | None, text: str) -> ArgumentError:
        return ArgumentError(self._about(key, text))

    def _about(self, key: str | None, text: str) -> str:
        place = (self.take(key) if key else None) or self
        return f'"{place.file}", line {place.line}: {key or f"[{self.name}]"} {text}'

    def finish(self) -> None:
        """DeepStream ignores an unknown key, so a file that has one may well be in production."""
        for key, nearest in self._unasked(cutoff=0.6).items():
            self._warn_unknown(key, nearest)

    def _unasked(self, cutoff: float) -> dict[str, list[str]]:
        """Each with the nearest of the keys that were looked for in vain, if there is one."""
        absent, unasked = sorted(self._asked - self.entries.keys()), [x for x in self.entries if x not in self._asked]
        nearest = {key: difflib.get_close_matches(key.lower(), absent, 1, cutoff) for key in unasked[:_MAX_UNKNOWN]}
        return {key: nearest.get(key, []) for key in unasked}

    def _warn_unknown(self, key: str, nearest: list[str]) -> None:
        self.warn(key, "is unknown, and is ignored" + "".join(f'; did you mean "{x}"?' for x in nearest))


def _unescaped(entry: Entry) -> str:
    try:
        return re.sub(r"\\(.?)", lambda match: _ESCAPES[match[1]], entry.text) if entry.escaped else entry.text
    except KeyError:
        raise ValueError from None


def _items(entry: Entry) -> list[str]:
    items = re.findall(r"((?:\\.|[^;])*)(?:;|$)", entry.text) if entry.escaped else entry.text.split(";")
    while items and not items[-1].strip():
        items.pop()
    return [_unescaped(entry._replace(text=item)).strip() for item in items]


def _integer(text: str, low: int, high: int) -> int:
    """It ends at the first blank, so a comment may follow it."""
    match = re.match(r"\s*([+-]?[0-9]{1,10})(\s|$)", text)
    if not (match and low <= int(match[1]) <= high):
        raise ValueError
    return int(match[1])


def _number(text: str, low: float, high: float) -> float:
    value = math.nan
    if (text := text.strip()).isascii() and "_" not in text:
        with suppress(ValueError):
            value = float(text)
    if not low <= value <= high:
        raise ValueError
    return value
