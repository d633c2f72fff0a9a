"""The folder of built plans and of users' plugin libraries. Every file in it is named by a hash of its origin."""

import ctypes
import hashlib
import logging
import os
import threading
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from camloom.engine.backends.base import PLUGINS, plugins_in
from camloom.engine.backends.tensorrt.library import Library
from camloom.errors import ModelError, one_line
from camloom.files import cache_dir, written_whole

log = logging.getLogger("camloom")
MAX_BYTES = 4 << 30
_DIGEST_BYTES = 32
_LOADED: dict[str, ctypes.CDLL] = {}  # never unloaded, since TensorRT's registry points into them
_LOADING = threading.Lock()


def key_of(*parts: bytes | str) -> str:
    digests = (hashlib.sha256(x.encode() if isinstance(x, str) else x).digest() for x in parts)
    return hashlib.sha256(b"".join(digests)).hexdigest()


def read_plan(key: str) -> bytes | None:
    """TensorRT trusts a plan's bytes, so a damaged one must not reach it."""
    path = _folder() / f"{key}.plan"
    try:
        data = path.read_bytes()
    except OSError:
        return None
    if data[:_DIGEST_BYTES] != _checksum(key, data[_DIGEST_BYTES:]):
        return None
    with suppress(OSError):
        os.utime(path)
    return data[_DIGEST_BYTES:]


def write_plan(key: str, plan: bytes) -> None:
    try:
        _write(_folder() / f"{key}.plan", _checksum(key, plan) + plan)
    except OSError as error:
        log.warning('the plan cannot be kept in "%s", so each start will build it: %s', _folder(), one_line(error))


def load_libraries(library: Library, code: Mapping[str, bytes]) -> list[str]:
    """Load the plugin libraries among an engine's code, each once in a process. Gives their hashes."""
    keys = []
    with _LOADING:
        for name, data in sorted(plugins_in(code).items()):
            keys.append(key_of(data))
            if keys[-1] not in _LOADED:
                subject = f'the plugin library "{name.removeprefix(PLUGINS).partition("-")[2]}"'
                _LOADED[keys[-1]] = _load(library, _folder() / f"{keys[-1]}.so", data, subject)
    return keys


def _load(library: Library, path: Path, data: bytes, subject: str) -> ctypes.CDLL:
    try:
        _write(path, data)  # even if it is there, where it may have been damaged
    except OSError as error:
        raise ModelError(
            f'{subject} cannot be written to "{path.parent}": {one_line(error)}; set CAMLOOM_CACHE to another folder'
        ) from None
    try:
        loaded = ctypes.CDLL(str(path), ctypes.RTLD_GLOBAL)
    except OSError as error:
        reason = one_line(Exception(str(error).removeprefix(f"{path}: ")))
        raise ModelError(f"{subject} cannot be loaded: {reason}; compile it for this machine and {library}") from None
    # One kind registers its plugins as it loads. The other has a function that lists them.
    if any(hasattr(loaded, name) for name in ("getCreators", "getPluginCreators")):
        library.forget()
        if library.trt.get_plugin_registry().load_library(str(path)) is None:
            # This also happens to a library of both kinds, whose plugins are then there already.
            log.warning("%s", library.failure(f"did not register {subject}", "its plugins may be missing"))
    return loaded


def _folder() -> Path:
    return cache_dir() / "tensorrt"


def _checksum(key: str, plan: bytes) -> bytes:
    return bytes.fromhex(key_of(key, plan))


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)  # all that it holds is code
    with written_whole(path) as partial:
        partial.write_bytes(data)
    others = []
    for other in path.parent.iterdir():
        with suppress(OSError):  # another process may be trimming it too
            others += [] if other == path else [(other.stat().st_mtime_ns, other.stat().st_size, other)]
    total = len(data)
    for _, size, other in sorted(others, reverse=True):
        total += size
        if total > MAX_BYTES:
            with suppress(OSError):
                other.unlink()
