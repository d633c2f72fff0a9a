"""Algebra on a lowered graph that Inductor does not do. Each rule gives a cheaper node for one, or None."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

from camloom.engine.backends.torch.fusion.attention import attention, deformable_attention
from camloom.engine.backends.torch.fusion.editing import Editor, made_by
from camloom.engine.backends.torch.fusion.patterns import VECTOR

_POINTWISE = [[1, 1], [0, 0], [1, 1], 1]  # a convolution's strides, padding, dilations and groups
_BY_ELEMENT = (torch.add, torch.sub, torch.mul, torch.div, torch.relu, torch.sigmoid, F.silu, "to")


def simplified(module: fx.GraphModule, inputs: Sequence[torch.Tensor]) -> fx.GraphModule:
    """For inputs like these, at any batch size up to theirs. The module itself stays as it is."""
    editor = Editor(module, inputs)
    for rule in (_into_weights, _summed_convolutions, _chosen_rows, _linear, attention, deformable_attention):
        for node in list(editor.graph.nodes):
            if not node._erased:
                with editor.graph.inserting_before(node):
                    new = rule(editor, node)
                if new:
                    editor.replace(node, new)
    return editor.module()


def _convolution(editor: Editor, node: Any) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The float32 weight and bias of a float16 convolution that has one user."""
    if not made_by(node, torch.conv2d) or editor.known[node].dtype != torch.float16:
        return None
    if (weight := editor.constant(node.args[1])) is None:
        return None
    bias = weight.new_zeros(len(weight)) if node.args[2] is None else editor.constant(node.args[2])
    return None if bias is None else (weight.float(), bias.float())


def _into_weights(editor: Editor, node: Any) -> fx.Node | None:
    """A frozen batch normalisation, or a bias, that the exporter has left as arithmetic after a convolution."""
    if node.target not in (torch.add, torch.sub, torch.mul, torch.div) or node.kwargs:
        return None
    source, other = node.args
    if node.target in (torch.add, torch.mul) and editor.constant(source) is not None:
        source, other = other, source
    if not (found := _convolution(editor, source)) or editor.known[node].dtype != torch.float16:
        return None
    weight, bias = found
    values = bias.new_tensor(other) if isinstance(other, int | float) else editor.constant(other)
    if values is None or (values.numel() > 1 and (1,) * (4 - values.ndim) + values.shape != (1, len(bias), 1, 1)):
        return None
    if editor.known[node].shape != editor.known[source].shape:
        return None
    bias, scaled = node.target(bias, values.flatten().float()), weight
    if node.target in (torch.mul, torch.div):
        scaled = node.target(weight, values.reshape(-1, 1, 1, 1).float())
    rounded = scaled.half()
    # Float16 has too few bits for tiny weights, and none for huge ones.
    if not ((rounded - scaled).norm() <= 1e-3 * scaled.norm() and bias.half().isfinite().all()):
        return None
    return editor.call(torch.conv2d, source.args[0], rounded, bias.half(), *source.args[3:])


def _summed_convolutions(editor: Editor, node: Any) -> fx.Node | None:
    """As in a ResNet's projecting shortcut. One kernel reads both inputs, and neither result is stored."""
    if node.target is not torch.add or node.kwargs:
        return None
    one, other = (_convolution(editor, each) for each in node.args)
    if not (one and other) or any(list(each.args[3:]) != _POINTWISE for each in node.args):
        return None
    if any(x.shape[2:] != (1, 1) or x.shape[1] % VECTOR for x in (one[0], other[0])):
        return None
    if editor.known[node.args[0]].shape != editor.known[node.args[1]].shape:
        return None
    both = editor.call(torch.cat, [each.args[0] for each in node.args], 1)
    return editor.call(
        torch.conv2d, both, torch.cat([one[0], other[0]], 1).half(), (one[1] + other[1]).half(), *_POINTWISE
    )


def _linear(editor: Editor, node: Any) -> fx.Node | None:
    """cuBLAS adds a bias at no cost."""
    if node.target is not torch.add or node.kwargs:
        return None
    product, other = node.args if made_by(node.args[0], torch.matmul) else node.args[::-1]
    if not made_by(product, torch.matmul):
        return None
    weight, bias = editor.constant(product.args[1]), editor.constant(other)
    if (
        weight is None
        or bias is None
        or weight.ndim != 2
        or (bias.shape, bias.dtype) != (weight.shape[1:], weight.dtype)
    ):
        return None
    return editor.call(F.linear, product.args[0], weight.T.contiguous(), bias)


def _chosen_rows(editor: Editor, node: Any) -> fx.Node | None:
    """A DETR computes a box for every cell and then keeps the best few. This chooses first."""
    if node.target is not torch.gather or node.args[1] != 1 or editor.known[node].ndim != 3:
        return None
    source, _, index = node.args
    index = index.args[2] if index.target is torch.where and index.args[0].target is torch.lt else index
    while (
        index.target in ("repeat", "expand") and editor.known[index.args[0]].shape[:2] == editor.known[index].shape[:2]
    ):
        index = index.args[0]
    (batch, count, width), (_, kept, chosen_width) = editor.known[source].shape, editor.known[node].shape
    if editor.known[index].shape != (batch, kept, 1) or width != chosen_width or 4 * kept > count:
        return None

    def chosen(value: Any) -> Any:
        shape: Any = getattr(editor.known[value], "shape", ()) if isinstance(value, fx.Node) else ()
        if len(shape) < 2 or shape[-2] == 1:
            return value
        if len(shape) == 3 and made_by(value, torch.matmul) and editor.known[value.args[1]].ndim == 2:
            return editor.call(torch.matmul, chosen(value.args[0]), value.args[1])
        if len(shape) == 3 and made_by(value, *_BY_ELEMENT):
            return editor.call(value.target, *map(chosen, value.args))
        return editor.call(_rows_of, value, index)

    return chosen(source)


def _rows_of(table: torch.Tensor, index: torch.Tensor) -> torch.Tensor:
    """`table` is [B,N,C], or one for all pictures."""
    table = table.expand(index.shape[0], -1, -1)
    return table[torch.arange(index.shape[0], device=index.device)[:, None], index[..., 0]]
