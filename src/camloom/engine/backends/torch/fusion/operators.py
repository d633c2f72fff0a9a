"""The kernels as opaque operators, which `torch.compile` keeps and a CUDA graph records.

A `window` is the kernel's size, the strides, the padding and the dilations, two numbers each. On meta tensors, the
plain functions only compile their kernel.
"""

from typing import Any

import torch

from camloom.engine.backends.torch.fusion import kernels
from camloom.engine.backends.torch.fusion.tiles import Tile, channelwise_tile, dense_tile

_MAX_OFFSET = 2**31 - 1


def convolution(
    sources: list[torch.Tensor],
    weight: torch.Tensor,
    bias: torch.Tensor,
    shortcut: torch.Tensor | None,
    zooms: list[int],
    window: list[int],
    channels: int,
    activation: str,
    slope: float,
    adds_last: bool,
) -> torch.Tensor:
    """Of the sources, each enlarged by its zoom and all joined; plus a shortcut, and activated.

    `weight` and `bias` are as tiles.py packs them. With `adds_last`, the shortcut comes after the activation.
    """
    out, _ = _by_pixel(_result(sources[0], zooms[0], window, channels))
    tensors, pitches = zip(*map(_by_pixel, sources), strict=True)
    shortcut, shortcut_pitch = (None, 0) if shortcut is None else _by_pixel(shortcut)
    geometry = kernels.Geometry(*[side * zooms[0] for side in tensors[0].shape[2:]] + [*out.shape[2:], *window])
    ending = kernels.Ending(channels, activation, slope, shortcut_pitch, adds_last)
    shared = weight, bias, shortcut, out, out.numel() // channels
    if weight.ndim == 3:
        tile = channelwise_tile(channels)
        return _launch(kernels.depthwise, tile, out, tensors[0], *shared, pitches[0], geometry, ending, *tile[:2])
    parts, cells = [x.shape[1] for x in tensors], window[0] * window[1]
    firsts = [sum(parts[:index]) * cells for index in range(len(parts))]
    layouts, tile = tuple(map(kernels.SourceLayout, parts, pitches, zooms, firsts)), dense_tile(parts, cells, channels)
    return _launch(kernels.dense, tile, out, tensors, *shared, layouts, geometry, ending, weight.shape[1], *tile[:4])


def max_pool(source: torch.Tensor, window: list[int]) -> torch.Tensor:
    (source, pitch), channels = _by_pixel(source), source.shape[1]
    out, _ = _by_pixel(_result(source, 1, window, channels))
    geometry, tile = kernels.Geometry(*[*source.shape[2:], *out.shape[2:], *window]), channelwise_tile(channels)
    return _launch(
        kernels.max_pool, tile, out, source, out, out.numel() // channels, pitch, geometry, channels, *tile[:2]
    )


def sample(source: torch.Tensor, grid: torch.Tensor, weights: torch.Tensor, size: list[int]) -> torch.Tensor:
    """Float32 [B,Q,heads,C]: the sum of `source` [B,cells,heads,C] at `grid` [B,Q,heads,P,2], by `weights`."""
    source, out = source if source.stride(3) == 1 else source.contiguous(), _sampled(source, grid)
    level = kernels.Level(size[0], size[1], *grid.shape[1:4], *source.stride()[:3])
    rows, tile = out.numel() // out.shape[3], 1024 // out.shape[3]
    arguments = source, grid.contiguous(), weights.contiguous(), out, rows, level, tile, out.shape[3]
    kernels.sample.run(*arguments, grid=(-(-rows // tile),), warmup=out.is_meta, num_warps=4)
    return out


def _sampled(source: torch.Tensor, grid: torch.Tensor, *_: Any) -> torch.Tensor:
    return grid.new_empty(*grid.shape[:3], source.shape[3])


torch.library.custom_op("camloom::sample", sample, mutates_args=()).register_fake(_sampled)
torch.library.custom_op("camloom::convolution", convolution, mutates_args=()).register_fake(
    lambda sources, _weight, _bias, _shortcut, zooms, window, channels, *_: _result(
        sources[0], zooms[0], window, channels
    )
)
torch.library.custom_op("camloom::max_pool", max_pool, mutates_args=()).register_fake(
    lambda source, window: _result(source, 1, window, source.shape[1])
)
CONVOLUTION, MAX_POOL = torch.ops.camloom.convolution.default, torch.ops.camloom.max_pool.default
SAMPLE = torch.ops.camloom.sample.default
PLAIN: dict[Any, Any] = {CONVOLUTION: convolution, MAX_POOL: max_pool, SAMPLE: sample}


def _launch(kernel: Any, tile: Tile, out: torch.Tensor, *arguments: Any) -> torch.Tensor:
    channels = out.shape[1]
    programs = -(-out.numel() // channels // tile.rows) * -(-channels // (tile.wide + tile.tail))
    options = {"num_warps": tile.warps, "num_stages": tile.stages, "enable_fp_fusion": True}
    kernel.run(*arguments, grid=(programs,), warmup=out.is_meta, **options)
    return out


def _result(source: torch.Tensor, zoom: int, window: list[int], channels: int) -> torch.Tensor:
    sizes = []
    for axis in (0, 1):
        kernel, stride, padding, dilation = window[axis::2]
        sizes.append((source.shape[2 + axis] * zoom + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1)
    shape = source.shape[0], channels, *sizes
    return torch.empty(shape, dtype=source.dtype, device=source.device, memory_format=torch.channels_last)


def _by_pixel(x: torch.Tensor) -> tuple[torch.Tensor, int]:
    """The tensor with its channels together and its pixels evenly apart, and that distance. A slice needs no copy."""
    batch, channels, height, width = x.shape
    pitch = next((x.stride(axis) for axis in (3, 2, 0) if x.shape[axis] > 1), channels)
    wanted = height * width * pitch, 1, width * pitch, pitch
    if pitch < channels or any(size > 1 and a != b for size, a, b in zip(x.shape, x.stride(), wanted, strict=True)):
        x, pitch = x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2), channels
    if (batch + 1) * height * width * pitch > _MAX_OFFSET:
        raise OverflowError(f"a tensor of {list(x.shape)} is too large for 32-bit offsets")
    return x, pitch
