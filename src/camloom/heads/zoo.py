"""Models known by name, which are downloaded from their makers once."""

import hashlib
import http.client
import urllib.request
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.progress import DownloadColumn, Progress

from camloom.errors import ModelError, one_line
from camloom.files import cache_dir, written_whole

_TIMEOUT_S = 20


class KnownModel(NamedTuple):
    url: str
    size: int
    sha256: str
    head: str


KNOWN = {
    "yolox-nano": KnownModel(
        "https://github.com/Megvii-BaseDetection/YOLOX/releases/download/0.1.1rc0/yolox_nano.onnx",
        3_659_407,
        "c789161ed43c8269fcd4e67c67eeeb4e80c622da2eb296a20bc6007bd18a0b7d",
        "yolox",
    ),
}


def fetch(name: str) -> Path:
    """The model's file in the cache, checked against its hash."""
    known = KNOWN[name]
    path = cache_dir() / "models" / known.url.rsplit("/", 1)[1]
    try:
        if not path.exists():
            content = _download(name, known)
            path.parent.mkdir(parents=True, exist_ok=True)
            with written_whole(path) as partial:
                partial.write_bytes(content)
        elif path.stat().st_size != known.size or not _matches(path.read_bytes(), known):
            raise ModelError(
                f'"{path}" is not the maker\'s {name}: its hash differs; delete it, or give its path as the model'
            )
    except (OSError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", None)
        cause = one_line(reason if isinstance(reason, Exception) else error)
        raise ModelError(
            f'model {name} cannot be downloaded ({cause}); fetch {known.url} and put it at "{path}"'
        ) from None
    return path


def _download(name: str, known: KnownModel) -> bytes:
    console, content = Console(stderr=True), bytearray()
    columns = *Progress.get_default_columns(), DownloadColumn()
    with (
        urllib.request.urlopen(known.url, timeout=_TIMEOUT_S) as response,
        Progress(*columns, console=console, disable=not console.is_terminal) as progress,
    ):
        task = progress.add_task(f"downloading {name}", total=known.size)
        while len(content) <= known.size and (piece := response.read(1 << 16)):
            content += piece
            progress.advance(task, len(piece))
    if not _matches(bytes(content), known):
        raise OSError(f"what arrived, {len(content):,} bytes, does not have the maker's hash")
    return bytes(content)


def _matches(content: bytes, known: KnownModel) -> bool:
    return hashlib.sha256(content).hexdigest() == known.sha256
