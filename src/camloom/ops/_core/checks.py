"""Checks of scalar arguments."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from camloom.errors import ArgumentError, quoted, suggest

INT32_MAX = 2**31 - 1
FLOAT32_MAX = 3.4028234663852886e38


def integer(name: str, value: Any, low: int, high: int = INT32_MAX) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not low <= int(value) <= high:
        raise ArgumentError(f"{name} is {value!r}; it must be an integer from {low} to {high}")
    return int(value)


def pair(name: str, value: Any, low: int, high: int = INT32_MAX) -> tuple[int, int]:
    """One integer for both axes, or (height, width)."""
    values = value if isinstance(value, tuple | list) else (value,)
    if len(values) not in (1, 2):
        raise ArgumentError(f"{name} is {value!r}; it must be an integer or a (height, width) pair")
    return integer(name, values[0], low, high), integer(name, values[-1], low, high)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    """A real number, which the kernels will round to float32."""
    if isinstance(value, bool) or not isinstance(value, float | Real) or not low <= float(value) <= high:
        limits = "" if math.isinf(low) and math.isinf(high) else f" from {low:g} to {high:g}"
        raise ArgumentError(f"{name} is {value!r}; it must be a number{limits}")
    return float(value) if abs(float(value)) <= FLOAT32_MAX else math.copysign(math.inf, value)


def choice(name: str, value: Any, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        raise ArgumentError(f"{name} is {quoted(value)}; {suggest(str(value), allowed)}")
    return value
