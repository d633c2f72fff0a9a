"""The account's key, which keeps the machine's other accounts from the pictures and from changing the cameras."""

import fcntl
import logging
import os
import re
import secrets
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from camloom.errors import one_line

log = logging.getLogger("camloom")
_KEY = re.compile(rb"[\w-]{32,128}")


def key_file() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state").absolute() / "camloom/key"


def account_key() -> str:
    """What a server with no token of its own accepts. It is made on first use, and is the same after a restart."""
    try:
        return _stored(key_file())
    except (OSError, RuntimeError) as error:  # the second is an account with no home
        return _temporary(one_line(error))


def _stored(path: Path) -> str:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)  # pipelines that start together must agree
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid():
            raise OSError("its file belongs to another account")
        if status.st_mode & 0o077:  # others may have read it, and may still hold the file open
            path.unlink()
            log.warning('the key in "%s" was open to other accounts, so it is replaced', path)
            return _new_file(path)
        if not _KEY.fullmatch(key := file.read(256).strip()):
            key = secrets.token_urlsafe(32).encode()
            file.seek(0)
            file.truncate()
            file.write(key + b"\n")
        return key.decode()


def _new_file(path: Path) -> str:
    path.touch(0o600)
    if path.stat().st_mode & 0o077:
        raise OSError("its disk cannot keep a file private")
    return _stored(path)


@cache
def _temporary(reason: str) -> str:
    log.warning(
        "the dashboard's key cannot be stored (%s), so it ends with this process; "
        "set $XDG_STATE_HOME to a folder of your own, or set $CAMLOOM_TOKEN",
        reason,
    )
    return secrets.token_urlsafe(32)


def is_log_public() -> bool:
    """Whether the log goes to a file that every account can read."""
    for descriptor in _log_descriptors():
        with suppress(OSError):
            mode = os.fstat(descriptor).st_mode
            if stat.S_ISREG(mode) and mode & stat.S_IROTH and _can_be_reached(descriptor):
                return True
    return False


def _log_descriptors() -> Iterator[int]:
    yield 2
    for handler in (*log.handlers, *logging.getLogger().handlers):
        with suppress(AttributeError, OSError, ValueError):
            yield handler.stream.fileno()  # type: ignore[attr-defined]


def _can_be_reached(descriptor: int) -> bool:
    try:
        path = Path(f"/proc/self/fd/{descriptor}").readlink()
        return all(folder.stat().st_mode & stat.S_IXOTH for folder in path.parents)
    except OSError:
        return True
