"""What a SOURCE names: a video, a picture, a folder or glob of them, a URL or a webcam."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from camloom.errors import SourceError, one_line, without_secrets
from camloom.video.source import Source
from camloom.video.urls import read_url

MAX_FOLDER_FILES = 1_000_000
SCHEMES = ("rtsp", "rtsps", "rtmp", "rtmps", "rtp", "http", "https", "udp", "tcp")
_PICTURES = frozenset((".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif"))
_VIDEOS = frozenset(
    (".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".flv", ".wmv", ".asf", ".mpg")
) | {".mpeg", ".h264", ".264", ".h265", ".265", ".hevc", ".mjpeg", ".mjpg", ".ogv", ".y4m", ".gif"}


def resolve(source: str | int | os.PathLike[str], base: Path | None = None) -> list[Source]:
    """The cameras in a source: one for each video, and one for all its pictures. Relative paths start at `base`."""
    text = str(source) if isinstance(source, int) else os.fspath(source)
    if not text or "\0" in text:
        raise SourceError(f"source {text!r} is not a name; give a file, a folder, a URL or a webcam's number")
    if match := re.match(r"\s*([A-Za-z][A-Za-z0-9+.-]*)://(.*)", text, re.DOTALL):
        scheme, rest = match[1].lower(), match[2].strip()
        if scheme == "file":
            return resolve(unquote(rest), base)
        if scheme not in SCHEMES:
            raise SourceError(f'a source begins with "{scheme}://"; use one of {", ".join(SCHEMES)}')
        url, name = read_url(scheme, rest)
        return [Source("url", (os.fsencode(url),), name)]
    if re.match(r"-$|/dev/(stdin|fd/)|/proc/self/", text):  # a reader process has descriptors of its own
        raise SourceError(f'source "{_shown(text)}" is a pipe of this process; use a named pipe, made with mkfifo')
    folder = (base or Path()).absolute()
    path = folder / os.path.expanduser(text)  # noqa: PTH111 - pathlib's raises at "~name" of no user
    try:
        webcam = re.fullmatch(r"(/dev/video)?([0-9]{1,3})", text)
        if webcam and (webcam[1] or not path.exists()):
            return [Source("webcam", (f"/dev/video{int(webcam[2])}".encode(),), f"webcam{int(webcam[2])}")]
        if path.is_dir():
            return _group(text, path.iterdir(), Path(os.path.normpath(path)).name)
        if path.exists():  # a name with brackets is a file before it is a glob
            return [_file(text, path)]
        if re.search(r"[*?[]", text):
            matches = glob.iglob(os.path.expanduser(text), root_dir=folder, recursive=True)  # noqa: PTH111, PTH207
            return _group(text, (folder / match for match in matches), None)
    except OSError as error:
        raise SourceError(f'source "{_shown(text)}" cannot be read: {one_line(error)}') from None
    raise SourceError(f'source "{_shown(text)}" does not exist; check the path')


def _file(text: str, path: Path) -> Source:
    if path.is_file():
        with path.open("rb") as file:
            if not file.read(1):
                raise SourceError(f'source "{_shown(text)}" is empty; record or copy it again')
    return _source(path)


def _source(path: Path) -> Source:
    return Source("pictures" if path.suffix.lower() in _PICTURES else "video", (bytes(path),), printable(path.stem))


def _group(text: str, entries: Iterable[Path], name: str | None) -> list[Source]:
    paths = sorted(islice(entries, MAX_FOLDER_FILES + 1), key=bytes)
    if len(paths) > MAX_FOLDER_FILES:
        raise SourceError(f'source "{_shown(text)}" has over {MAX_FOLDER_FILES:,} files, the limit; split it')
    paths = [path for path in paths if not path.name.startswith(".") and path.is_file()]
    pictures = [path for path in paths if path.suffix.lower() in _PICTURES]
    sources = [_source(path) for path in paths if path.suffix.lower() in _VIDEOS]  # a bad one fails alone
    if pictures:
        name = printable(name or pictures[0].parent.name or "pictures")
        sources.append(Source("pictures", tuple(map(bytes, pictures)), name))
    if not sources:
        raise SourceError(f'source "{_shown(text)}" holds no video or picture; check the path and the suffixes')
    return sources


def _shown(text: str) -> str:
    """A source for a message. A mistyped URL counts as a path, and may still hold a password or a key."""
    login, _, place = text.rpartition("@")
    user, _, password = login.partition(":")
    if password or re.match(r"[^\w/.~]*(\w+(:/|//)|[\w-]+(\.[\w-]+)+[:/]|[\w-]+:[0-9]+/)", text):
        text = re.sub(r"(?s)(\w[.:][\w.:-]*[/?]|[:/]/+[\w-]+(?=[/?]).).+", r"\1***", place if password else text)
    return printable(without_secrets(f"{user}:***@{text}" if password else text))


def printable(name: str) -> str:
    """A file name as valid Unicode on one line."""
    return "".join(character if character.isprintable() else "\ufffd" for character in name)
