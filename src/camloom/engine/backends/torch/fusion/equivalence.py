"""The equivalence check: each compiled kernel against plain PyTorch, before a camera depends on it.

Triton and ptxas have both been known to miscompile a chain of products, on some cards and for some tiles only.
"""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

from camloom.engine.backends.torch.fusion.operators import CONVOLUTION, MAX_POOL, SAMPLE
from camloom.engine.backends.torch.fusion.patterns import VECTOR

_ACTIVATIONS: dict[str, Any] = {"silu": F.silu, "relu": F.relu, "relu6": F.relu6, "hardswish": F.hardswish}
_TOLERANCE = 4e-3  # of the largest value; float16 rounds by an eighth of that


def check(operator: Any, arguments: Any, device: torch.device) -> None:
    """Meta tensors among the arguments are replaced by two images of noise with the same strides and alignment."""
    random = torch.Generator(device).manual_seed(0)

    def filled(x: Any) -> Any:
        if not (isinstance(x, torch.Tensor) and x.is_meta):
            return x
        shape, start = x[:2].shape, int(x.storage_offset()) % VECTOR
        last = start + sum((size - 1) * stride for size, stride in zip(shape, x.stride(), strict=True))
        return torch.randn(last + 1, generator=random, device=device).to(x.dtype).as_strided(shape, x.stride(), start)

    arguments = fx.node.map_aggregate(arguments, filled)
    got = operator(*arguments)
    references: dict[Any, Any] = {CONVOLUTION: _convolution, MAX_POOL: _max_pool, SAMPLE: _sample}
    wanted = references[operator](*arguments).half().float()
    if not torch.allclose(got.float(), wanted, 0, _TOLERANCE * wanted.nan_to_num(0, 0, 0).abs().max().item()):
        raise ArithmeticError(f"Triton's code for a result of {list(got.shape[1:])} is wrong on this card")


def _convolution(sources: Any, weight: Any, bias: Any, shortcut: Any, zooms: Any, window: Any, *ending: Any) -> Any:
    """Cell by cell, since cuDNN takes seconds to plan a depthwise convolution."""
    channels, activation, slope, adds_last = ending
    total, column = bias[:channels], 0
    for source, zoom in zip(sources, zooms, strict=True):
        for index, cell in enumerate(_cells(source.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3), window)):
            if weight.ndim == 3:
                total = total + cell * weight.flatten(0, 1)[index]
            else:
                total = total + cell @ weight[:channels, column : column + cell.shape[3]].float().T
            column += cell.shape[3]
    total, other = total.permute(0, 3, 1, 2), 0 if shortcut is None else shortcut.float()
    activate = _ACTIVATIONS.get(activation, lambda x: F.leaky_relu(x, slope) if activation else x)
    return activate(total) + other if adds_last else activate(total + other)


def _cells(x: torch.Tensor, window: list[int]) -> Iterator[torch.Tensor]:
    """What each cell of the window sees, channels last."""
    rows, columns, stride_y, stride_x, pad_y, pad_x, dilation_y, dilation_x = window
    x = F.pad(x.float(), [pad_x, pad_x, pad_y, pad_y]).permute(0, 2, 3, 1)
    height, width = x.shape[1] - (rows - 1) * dilation_y, x.shape[2] - (columns - 1) * dilation_x
    for row, column in itertools.product(range(rows), range(columns)):
        yield x[:, row * dilation_y :, column * dilation_x :][:, :height:stride_y, :width:stride_x]


def _max_pool(source: torch.Tensor, window: list[int]) -> torch.Tensor:
    return torch.max_pool2d(source.float(), window[:2], window[2:4], window[4:6], window[6:])


def _sample(source: torch.Tensor, grid: torch.Tensor, weights: torch.Tensor, size: list[int]) -> torch.Tensor:
    maps = source.float().permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, size)
    samples = F.grid_sample(maps, grid.transpose(1, 2).flatten(0, 1), align_corners=False)
    return (samples.unflatten(0, (len(source), -1)).permute(0, 3, 1, 2, 4) * weights[:, :, :, None]).sum(4)
