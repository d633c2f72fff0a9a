"""Checks of scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np

from camloom.errors import ArgumentError, quoted, suggest

INT32_MAX = 2**31 - 1
_MAX_LISTED = 1 << 16
FLOAT32_MAX = 3.4028234663852886e38


def plain(value: Any) -> Any:
    """A small array on the host as Python's numbers. One on a GPU stays as it is, since reading it would wait."""
    on_host = isinstance(value, np.ndarray | np.generic) or getattr(value, "is_cpu", False)
    return value.tolist() if on_host and math.prod(value.shape) <= _MAX_LISTED else value


def integer(name: str, value: Any, low: int, high: int = INT32_MAX) -> int:
    value = value if type(value) is int else plain(value)
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not low <= int(value) <= high:
        raise ArgumentError(f"{name} is {quoted(value)}; it must be an integer from {low} to {high}")
    return int(value)


def pair(name: str, value: Any, low: int, high: int = INT32_MAX) -> tuple[int, int]:
    """One integer for both axes, or (height, width)."""
    value = value if type(value) is int else plain(value)
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, 2):
        raise ArgumentError(f"{name} is {quoted(value)}; it must be an integer or a (height, width) pair")
    return integer(name, values[0], low, high), integer(name, values[-1], low, high)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A real number, which the kernels will round to float32."""
    value = value if type(value) is float else plain(value)
    is_real = isinstance(value, float | int | Real) and not isinstance(value, bool)
    if not (is_real and low <= value <= high):
        limits = "" if math.isinf(low) and math.isinf(high) else f" from {low:g} to {high:g}"
        raise ArgumentError(f"{name} is {quoted(value)}; it must be a number{limits}")
    return math.inf if value > FLOAT32_MAX else -math.inf if value < -FLOAT32_MAX else float(value)


def dtype(value: Any) -> Any:
    """A NumPy dtype, from its name or any library's."""
    try:
        kind = np.dtype(str(value).removeprefix("torch.") if str(value).startswith("torch.") else value)
    except (SyntaxError, TypeError, ValueError):
        kind = None
    if value is None or kind is None or kind.kind not in "biuf" or not kind.isnative:
        raise ArgumentError(f'dtype is {quoted(value)}; it must name a type of number, such as "float32"')
    return kind


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ArgumentError(f"{name} is {quoted(value)}; {suggest(str(value), allowed)}")
    return value
