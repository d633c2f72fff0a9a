"""Max pooling, slow and obvious."""

import math
from typing import Any

import numpy as np

Pair = tuple[int, int]


def max_pool2d(
    x: Any, kernel_size: Pair, stride: Pair, padding: Pair = (0, 0), dilation: Pair = (1, 1), ceil_mode: bool = False
) -> tuple[Any, Any]:
    """The maxima and their indices. A window that holds only padding gives -inf and -1."""
    axes = zip(x.shape[-2:], kernel_size, stride, padding, dilation, strict=True)
    down, across = (_windows(*axis, ceil_mode) for axis in axes)
    values = np.full((*x.shape[:-2], len(down), len(across)), -np.inf, x.dtype)
    indices = np.full(values.shape, -1, np.int64)
    for i, rows in enumerate(down):
        for j, columns in enumerate(across):
            for row in rows:
                for column in columns:
                    cell = x[..., row, column]
                    wins = (cell > values[..., i, j]) | np.isnan(cell) | (indices[..., i, j] < 0)
                    values[..., i, j] = np.where(wins, cell, values[..., i, j])
                    indices[..., i, j] = np.where(wins, row * x.shape[-1] + column, indices[..., i, j])
    return values, indices


def _windows(size: int, kernel: int, stride: int, padding: int, dilation: int, ceil_mode: bool) -> list[list[int]]:
    room = (size + 2 * padding - dilation * (kernel - 1) - 1) / stride
    starts = [index * stride - padding for index in range((math.ceil if ceil_mode else math.floor)(room) + 1)]
    windows = [range(start, start + kernel * dilation, dilation) for start in starts if start < size]
    return [[position for position in window if 0 <= position < size] for window in windows]
