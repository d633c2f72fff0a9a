"""The two kinds of attention in a transformer detector, found in their exported form and each done in one pass."""

from typing import Any

import torch
from torch import fx
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from camloom.engine.backends.torch.fusion.editing import Editor, made_by
from camloom.engine.backends.torch.fusion.operators import SAMPLE
from camloom.engine.backends.torch.fusion.patterns import VECTOR

_MAX_POINTS, _MAX_CHANNELS = 32, 128


def attention(editor: Editor, node: Any) -> fx.Node | None:
    """softmax(queries @ keys) @ values, without storing the weights."""
    if node.target is not torch.matmul or not made_by(weights := node.args[0], torch.softmax, F.softmax, "softmax"):
        return None
    if not made_by(scores := weights.args[0], torch.matmul):
        return None
    queries, keys, values = operands = [editor.known[x] for x in (*scores.args, node.args[1])]
    if queries.ndim not in (3, 4) or weights.args[1:] != (queries.ndim - 1,):
        return None
    if any(x.dtype != torch.float16 or x.shape[:-2] != queries.shape[:-2] for x in operands):
        return None
    if not keys.shape[-2] == values.shape[-1] <= _MAX_CHANNELS or values.shape[-1] % VECTOR:
        return None
    return editor.call(_attend, *scores.args, node.args[1])


def _attend(queries: torch.Tensor, keys: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if queries.ndim == 3:
        return _attend(queries[:, None], keys[:, None], values[:, None])[:, 0]
    queries, keys, values = (x if x.stride(3) == 1 else x.contiguous() for x in (queries, keys.transpose(2, 3), values))
    # cuDNN's version would plan again for each batch size, at every start.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(queries, keys, values, scale=1.0)


def deformable_attention(editor: Editor, node: Any) -> fx.Node | None:
    """A weighted sum of bilinear samples from several levels. Exports transpose every level first, to sample a few."""
    if node.target is not torch.sum or node.args[1:] != ([3], False) or editor.known[node].dtype != torch.float32:
        return None
    if not made_by(product := _uncast(node.args[0]), torch.mul):
        return None
    joined, weights = product.args
    joined = joined.args[0] if made_by(joined, "reshape") else joined
    if not (made_by(joined, torch.cat) and joined.args[1] == 3 and isinstance(weights, fx.Node)):
        return None
    levels = [_uncast(x.args[0] if made_by(x, "unsqueeze") and x.args[1] == 3 else x) for x in joined.args[0]]
    if not all(_is_level(editor, level) for level in levels):
        return None
    counts = [editor.known[level].shape[3] for level in levels]
    maps, channels, queries, _ = editor.known[levels[0]].shape
    shapes = editor.known[weights].shape, editor.known[product].shape
    if shapes != ((maps, 1, queries, sum(counts)), (maps, channels, queries, sum(counts))):
        return None

    total = None
    for index, level in enumerate(levels):
        source, size = _uncast(level.args[0]).args[0], list(editor.known[level.args[0]].shape[2:])
        heads, first = maps // len(editor.known[source]), sum(counts[:index])
        source = editor.call(_by_cell, source, heads, channels)
        own = editor.call("narrow", editor.call("squeeze", weights, 1), 2, first, counts[index])
        sampled = editor.call(SAMPLE, source, *(editor.call(_by_head, x, heads) for x in (level.args[1], own)), size)
        total = sampled if total is None else editor.call(torch.add, total, sampled)
    return editor.call(_by_map, total)


def _uncast(node: Any) -> Any:
    while made_by(node, "to"):
        node = node.args[0]
    return node


def _is_level(editor: Editor, node: Any) -> bool:
    if not made_by(node, F.grid_sample) or node.args[2:] != ("bilinear", "zeros", False):
        return False
    if getattr(reshape := _uncast(node.args[0]), "target", None) != "reshape":
        return False
    source, (maps, channels, _, points) = editor.known[reshape.args[0]], editor.known[node].shape
    has_tile = VECTOR <= channels <= _MAX_CHANNELS and not channels & (channels - 1) and points <= _MAX_POINTS
    return has_tile and source.dtype == torch.float16 and source.ndim > 2 and not maps % len(source)


def _by_cell(source: torch.Tensor, heads: int, channels: int) -> torch.Tensor:
    """As [B,cells,heads,channels], which is how it lay before the export's transposes, so that nothing is copied."""
    source = source.reshape(source.shape[0], heads, channels, -1).permute(0, 3, 1, 2)
    return source if source.stride(3) == 1 else source.contiguous()


def _by_head(x: torch.Tensor, heads: int) -> torch.Tensor:
    return x.unflatten(0, (-1, heads)).transpose(1, 2).float().contiguous()


def _by_map(sampled: torch.Tensor) -> torch.Tensor:
    return sampled.permute(0, 2, 3, 1).flatten(0, 1)
