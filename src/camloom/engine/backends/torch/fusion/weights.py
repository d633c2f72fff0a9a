"""Weights in the order in which the kernels read them, padded so that no tile needs a mask for them."""

import torch
from torch.nn import functional as F

_ROWS, _COLUMNS = 256, 128  # at least a tile's channels and its step


def dense(weight: torch.Tensor, parts: list[int]) -> torch.Tensor:
    """A row for each output channel. In it come the sources in turn, each with `parts[i]` channels in every cell."""
    matrix = torch.cat([part.permute(0, 2, 3, 1).flatten(1) for part in weight.split(parts, 1)], 1)
    return F.pad(matrix, [0, -matrix.shape[1] % 64 + _COLUMNS, 0, -len(matrix) % _ROWS]).contiguous()


def depthwise(weight: torch.Tensor) -> torch.Tensor:
    return weight[:, 0].permute(1, 2, 0).float().contiguous()


def bias(values: torch.Tensor) -> torch.Tensor:
    return F.pad(values.float(), [0, -len(values) % _ROWS])
