"""Reading users' text files, writing files whole, and where the cache lives."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from camloom.errors import ArgumentError, OutputError, one_line

MAX_TEXT_BYTES = 1 << 20
MAX_PATH_LENGTH = 4096  # Linux's for a path, and FFmpeg's for a URL
YAML_SUFFIXES = (".yaml", ".yml")
CONFIG_SUFFIXES = (".txt", ".ini", ".conf", ".config", *YAML_SUFFIXES)


def cache_dir() -> Path:
    """Where downloads and compiled kernels are kept. It may not exist yet."""
    if named := os.environ.get("CAMLOOM_CACHE"):
        return Path(named).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "camloom"


@contextmanager
def written_whole(path: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a temporary neighbour of `path`, which takes its name only if the block succeeds.

    Without `overwrite`, a file that has taken the name meanwhile stays, and FileExistsError is raised.
    """
    partial = partial_name(path)
    try:
        yield partial
        with partial.open("rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name with no contents
        if overwrite:
            partial.replace(path)
        else:
            _name_if_free(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def _name_if_free(partial: Path, path: Path) -> None:
    try:
        os.link(partial, path)
    except OSError:  # the name is taken, which raises again below, or the file system has no hard links
        path.touch(exist_ok=False)
        partial.replace(path)


@contextmanager
def saving(path: Path, what: str, overwrite: bool = True) -> Iterator[Path]:
    """`written_whole` for a file that the user named, with its failures explained."""
    subject = f'{what} cannot be saved as "{path}"'
    check_writable(path, subject)
    try:
        with written_whole(path.resolve(), overwrite) as partial:
            yield partial
        sync_folder(path.resolve().parent)
    except FileExistsError:
        raise OutputError(
            f"{subject}: another run has just written it; pass --overwrite, or name another file"
        ) from None
    except (OSError, ValueError, OutputError) as error:
        # The block may save the temporary file in this way too, and that name means nothing to the user.
        cause = error.__cause__ if isinstance(error, OutputError) else error
        if not isinstance(cause, OSError | ValueError):
            raise
        raise OutputError(f"{subject}: {one_line(cause)}") from cause


def sync_folder(folder: Path) -> None:
    """Make the folder's new names last through a power cut, where its file system allows that."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def partial_name(path: Path) -> Path:
    """A hidden name beside `path`, with the same suffix, for a file that is still being written."""
    return path.with_name(f".{path.stem[:48]}.{secrets.token_hex(4)}.part{path.suffix}")


def read_text(path: Path, what: str, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A text file with any line ends. It is UTF-8, unless a byte order mark says that it is UTF-16."""
    import webencodings  # not at the top, since `camloom doctor` must start without it

    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        raise ArgumentError(f'{what} "{path}" cannot be read: {one_line(error)}; check the path') from None
    if len(data) > max_bytes:
        raise ArgumentError(f'{what} "{path}" is over the limit of {max_bytes >> 20} MiB; is it the right file?')
    refusal = f'{what} "{path}" is not UTF-8 text; save it as UTF-8'
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError:
        raise ArgumentError(refusal) from None
    if "\0" in text:  # a binary file, or UTF-16 with no mark
        raise ArgumentError(refusal)
    return text.replace("\r\n", "\n").replace("\r", "\n")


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


def path_problem(text: str, folder: Path) -> str | None:
    """Why a path or URL from a config cannot be used, without the text itself, which may hold a password."""
    if len(text) > MAX_PATH_LENGTH:
        return f"has {len(text):,} characters, over the limit of {MAX_PATH_LENGTH:,}; give one path or URL"
    if os.path.lexists(folder / text):
        return None
    # The surrogates that are left out stand for a file name's bytes.
    if re.search(r"[\0-\x1f\ud800-\udc7f\udd00-\udfff]", text.strip()):
        return "has a control character, such as a backslash makes of \\t or \\n; write / between folders"
    if os.sep == "/" and "://" not in text and re.search(r"^[A-Za-z]:/|\\", text):
        return "is a Windows path; give this machine's, with / between folders"
    return None
