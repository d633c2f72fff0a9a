"""How many cameras there may be, and what they may be called."""

from collections.abc import Container, Mapping
from typing import Any, TypeVar

from camloom.errors import ArgumentError, quoted

MAX_CAMERAS, MAX_CLUSTER_CAMERAS = 2048, 65536
MAX_NAME_LENGTH = 256
_Camera = TypeVar("_Camera")


def check_name(name: Any, taken: Container[str] = ()) -> None:
    if not isinstance(name, str) or not name.isprintable() or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise ArgumentError(f"a camera's name is {quoted(name)}; use 1 to {MAX_NAME_LENGTH} printable characters")
    if "://" in name:  # the arguments were swapped, and the URL may hold a password
        raise ArgumentError("a camera's name is a URL; give a name first and the source second")
    if name in taken:
        raise ArgumentError(f'camera "{name}" already exists; remove it first, or use another name')


def camera_named(cameras: Mapping[str, _Camera], name: str) -> _Camera:
    if (camera := cameras.get(name)) is None:
        raise ArgumentError(f"camera {quoted(name)} does not exist; stats() lists those that do")
    return camera


def check_count(cameras: int, limit: int = MAX_CAMERAS) -> None:
    if cameras > limit:
        advice = "split them among pipelines" if limit == MAX_CLUSTER_CAMERAS else "spread them over more Ray workers"
        raise ArgumentError(f"there are {cameras} cameras, over the limit of {limit}; {advice}")
