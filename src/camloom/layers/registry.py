"""Layers by name, which is all that an ONNX node says of one."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_DEFINED: dict[str, Any] = {}  # the latest of each name, as when a notebook's cell is run again
_PREFERRED: ContextVar[Mapping[str, Any] | None] = ContextVar("layers", default=None)


def register(layer: Any) -> None:
    _DEFINED[layer.name] = layer


def known() -> dict[str, Any]:
    return {**_DEFINED, **(_PREFERRED.get() or {})}


@contextmanager
def preferring(layers: Mapping[str, Any]) -> Iterator[None]:
    """While a network is built, its own layers count, whatever has been defined under their names since."""
    token = _PREFERRED.set({**(_PREFERRED.get() or {}), **layers})
    try:
        yield
    finally:
        _PREFERRED.reset(token)
