"""How much of a convolution one program takes, and its weights in that order, padded so that no tile needs a mask."""

import math
from typing import NamedTuple

import torch
from torch.nn import functional as F

_ROWS, _COLUMNS = 256, 128  # at least a tile's channels and its step


class Tile(NamedTuple):
    rows: int  # output pixels
    wide: int  # output channels
    tail: int  # more of them, or 0
    step: int  # input values of a pixel in one step
    warps: int
    stages: int


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def dense_tile(parts: list[int], cells: int, channels: int) -> Tile:
    """For sources with `parts[i]` channels and a window of `cells`. From a sweep over YOLO layers on an H100."""
    wide, tail = min(max(power_of_two(channels), 16), 128), 0
    for first in (32, 64, 128):
        if first < channels <= first * 3 // 2:
            wide, tail = first, max(power_of_two(channels - first), 16)
    depth, warps = sum(parts) * cells, 4 if wide + tail <= 144 else 8
    if not is_pipelined(parts):  # in one step, a warp's loads are neighbours
        return Tile(128, wide, tail, max(power_of_two(depth), 16), warps, 1)
    step = 64 if wide >= 64 and (depth % 64 == 0 or depth > 256) else min(max(power_of_two(depth), 16), 32)
    if len(parts) > 1:
        # One step for all: where it differed between them, ptxas 12.8 gave wgmma an unset register as an address.
        step = max(math.gcd(step, *(part * cells for part in parts)), 16)
    if cells == 1 and step == 64 and depth <= 256:
        return Tile(64, wide, tail, step, 4, 2)
    return Tile(128, wide, tail, step, warps, 3)


def is_pipelined(parts: list[int]) -> bool:
    """Whether a pixel's channels can be copied ahead, eight bytes or more at a time."""
    return all(part % 4 == 0 for part in parts)


def channelwise_tile(channels: int) -> Tile:
    wide = min(channels & -channels, 64)
    return Tile(min(4096 // wide, 128), wide, 0, 0, 4, 1)


def pack_dense(weight: torch.Tensor, parts: list[int]) -> torch.Tensor:
    """A row for each output channel. In it come the sources in turn, each with `parts[i]` channels in every cell."""
    matrix = torch.cat([part.permute(0, 2, 3, 1).flatten(1) for part in weight.split(parts, 1)], 1)
    return F.pad(matrix, [0, -matrix.shape[1] % 64 + _COLUMNS, 0, -len(matrix) % _ROWS]).contiguous()


def pack_depthwise(weight: torch.Tensor) -> torch.Tensor:
    return weight[:, 0].permute(1, 2, 0).float().contiguous()


def pack_bias(values: torch.Tensor) -> torch.Tensor:
    return F.pad(values.float(), [0, -len(values) % _ROWS])
