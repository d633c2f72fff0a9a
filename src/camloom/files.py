"""Reading users' text files, writing files whole, and where the cache lives."""

import codecs
import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from camloom.errors import ArgumentError, OutputError, one_line

log = logging.getLogger("camloom")
MAX_TEXT_BYTES = 1 << 20
YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (".txt", ".ini", ".conf", ".config", *YAML_SUFFIXES)
# UTF-32 comes first, because its little-endian mark begins with UTF-16's.
_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
)


def cache_dir() -> Path:
    """Where downloads and compiled kernels are kept. It may not exist yet."""
    if named := os.environ.get("CAMLOOM_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "camloom"


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a temporary neighbour of `path`, which replaces it only if the block succeeds."""
    partial = partial_name(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def saving(path: Path, what: str) -> Iterator[Path]:
    """`written_whole` for a file that the user named, with its failures explained."""
    subject = f'{what} cannot be saved as "{path}"'
    check_writable(path, subject)
    try:
        with written_whole(path.resolve()) as partial:
            yield partial
    except (OSError, ValueError) as error:
        raise OutputError(f"{subject}: {one_line(error)}") from error


def partial_name(path: Path) -> Path:
    """A hidden name beside `path`, with the same suffix, for a file that is still being written."""
    return path.with_name(f".{path.stem[:48]}.{secrets.token_hex(4)}.part{path.suffix}")


def read_text(path: Path, what: str) -> str:
    """A small text file as editors save it: any Unicode form or Windows-1252, and any line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_TEXT_BYTES + 1)
    except (OSError, ValueError) as error:
        raise ArgumentError(f'{what} "{path}" cannot be read: {one_line(error)}; check the path') from None
    if len(data) > MAX_TEXT_BYTES:
        raise ArgumentError(f'{what} "{path}" is over the limit of {MAX_TEXT_BYTES >> 20} MiB; is it the right file?')
    marked = [encoding for marks, encoding in _MARKS if data.startswith(marks)]
    for encoding in marked or ["utf-8-sig", "cp1252"]:
        try:
            text = data.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            if encoding == "cp1252":
                log.info('%s "%s" is not UTF-8, so it is read as Windows-1252', what, path)
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise ArgumentError(f'{what} "{path}" is not text in a known encoding; save it as UTF-8')


def check_writable(path: Path, subject: str) -> None:
    """Refuse a target that cannot work before any slow work is done, and without touching it."""
    try:
        if path.is_dir():
            problem = "it is a folder; name a file"
        elif not path.parent.is_dir():
            problem = "its folder does not exist; create that first"
        elif not os.access(path if path.exists() else path.parent, os.W_OK):
            problem = "permission is denied"
        else:
            return
    except OSError as error:
        problem = one_line(error)
    raise OutputError(f"{subject}: {problem}")
