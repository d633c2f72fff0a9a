"""What one kernel can do of a convolution and its neighbours in a lowered graph."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch.nn import functional as F

from camloom.engine.backends.torch.fusion.editing import Known
from camloom.engine.backends.torch.fusion.tiles import is_pipelined
from camloom.engine.backends.torch.lowering.operators.resize import resample

VECTOR = 8  # float16 values in one 16-byte access
_MAX_SOURCES, _MAX_CELLS, _MAX_POOLED = 8, 49, 16  # each is unrolled
# Input values behind one output value. Beyond the last, cuDNN's faster products outweigh the pass that is saved.
_MAX_STEP, _DEEP, _MAX_DEPTH = 128, 512, 2304
_ACTIVATIONS: dict[Any, str] = {
    F.silu: "silu",
    torch.relu: "relu",
    F.leaky_relu: "leaky_relu",
    F.hardswish: "hardswish",
}


@dataclass
class Match:
    sources: list[tuple[fx.Node, int]]  # with their zooms
    weight: torch.Tensor
    bias: torch.Tensor
    window: list[int]
    is_depthwise: bool
    last: fx.Node  # whose value the kernel gives
    activation: str = ""
    slope: float = 0.0
    shortcut: fx.Node | None = None
    adds_last: bool = False


def match(node: Any, module: fx.GraphModule, known: Known, taken: set[fx.Node]) -> Match | None:
    """`taken` are the additions that belong to another convolution. Those of this one join them."""
    is_plain = node.target is torch.conv2d and not node.kwargs  # DeformConv ends in one of another form
    if not is_plain or known[node].dtype != torch.float16 or not known[node].numel():
        return None
    x, weight_node, bias_node, *options, groups = node.args
    numbers = [number for pair in options for number in pair]
    constants = [each for each in (weight_node, bias_node) if each is not None]
    if any(each.op != "get_attr" for each in constants) or not all(isinstance(each, int) for each in numbers):
        return None
    weight = module.get_buffer(weight_node.target)
    bias = module.get_buffer(bias_node.target) if bias_node else weight.new_zeros(len(weight))
    cells = weight.shape[2] * weight.shape[3]
    is_depthwise = groups == len(weight) == known[x].shape[1] and groups % VECTOR == 0
    depth = weight[0].numel()
    deepest = _MAX_DEPTH if is_pipelined([weight.shape[1]]) else _MAX_STEP
    if cells > _MAX_CELLS or depth > deepest or not (groups == 1 or is_depthwise) or not weight.isfinite().all():
        return None
    sources = [(x, 1)] if is_depthwise else _sources(x, known, may_zoom=cells == 1 and not any(options[1]))
    found = Match(sources, weight, bias, [*weight.shape[2:], *numbers], is_depthwise, node)
    _add_shortcut(found, known, taken)
    _add_activation(found)
    if found.activation and not found.shortcut:
        found.adds_last = _add_shortcut(found, known, taken)
    # With nothing to take on, a deep one is a fifth faster on cuDNN.
    return found if found.last is not node or sources != [(x, 1)] or depth < _DEEP else None


def pooling_window(node: Any, known: Known) -> list[int] | None:
    """Of a max pooling that the kernel can do."""
    if node.target is not torch.max_pool2d or node.args[5] or not _is_vectorised(known[node]):
        return None
    numbers = [number for pair in node.args[1:5] for number in pair]
    return numbers if all(isinstance(each, int) for each in numbers) and numbers[1] <= _MAX_POOLED else None


def _sources(x: Any, known: Known, may_zoom: bool) -> list[tuple[fx.Node, int]]:
    """A concatenation's parts, so that it need not be made, and likewise what a nearest resize enlarges."""
    parts = [x]
    if x.target is torch.cat and x.args[1] == 1:
        pieces = _rejoined(list(x.args[0]), known)
        if len(pieces) <= _MAX_SOURCES and all(_is_vectorised(known[piece]) for piece in pieces):
            parts = pieces
    return [_unzoomed(part, known) if may_zoom else (part, 1) for part in parts]


def _is_vectorised(value: torch.Tensor) -> bool:
    return value.dtype == torch.float16 and value.shape[1] > 0 and value.shape[1] % VECTOR == 0


def _rejoined(parts: list[Any], known: Known) -> list[Any]:
    """All the pieces of a split, in their order, are the tensor that was split."""
    for start, part in enumerate(parts):
        split = part.args[0] if part.target is operator.getitem else None
        if split and split.target == "split" and split.args[2] == 1:
            count = len(known[split])
            pieces = [each.args for each in parts[start : start + count] if each.target is operator.getitem]
            if pieces == [(split, index) for index in range(count)]:
                return [*parts[:start], split.args[0], *_rejoined(parts[start + count :], known)]
    return parts


def _unzoomed(x: Any, known: Known) -> tuple[fx.Node, int]:
    """Nearest resizing rounds in many ways, so the node is tried on numbered pixels."""
    if x.target is resample and x.args[2] == "nearest":
        (*others, height, width), after = known[x.args[0]].shape, known[x].shape
        zoom = after[2] // height
        steps, *settings = fx.node.map_arg(x.args[1:], known.__getitem__)
        is_spatial = all(axis >= 2 or above == below for axis, _, above, below in steps)
        if list(after) == [*others, height * zoom, width * zoom] and is_spatial:
            numbered = torch.arange(height * width, dtype=torch.float64).reshape(1, 1, height, width)
            tried = resample(numbered, steps, *settings)
            if torch.equal(tried, numbered.repeat_interleave(zoom, 2).repeat_interleave(zoom, 3)):
                return x.args[0], zoom
    return x, 1


def _only_user(node: fx.Node) -> Any:
    user = next(iter(node.users)) if len(node.users) == 1 else None
    return user if user and not user.kwargs else None


def _add_activation(found: Match) -> None:
    if user := _only_user(found.last):
        if user.target in _ACTIVATIONS:
            found.last, found.activation = user, _ACTIVATIONS[user.target]
            found.slope = float(user.args[1]) if found.activation == "leaky_relu" else 0.0
        elif user.target is torch.clamp and user.args[1:] == (0, 6):
            found.last, found.activation = user, "relu6"


def _add_shortcut(found: Match, known: Known, taken: set[fx.Node]) -> bool:
    user, ours = _only_user(found.last), known[found.last]
    if not user or user.target is not torch.add or user in taken or not _is_vectorised(ours):
        return False
    other = user.args[user.args[0] is found.last]
    theirs = known[other] if isinstance(other, fx.Node) and other is not found.last else None
    if not isinstance(theirs, torch.Tensor) or (theirs.shape, theirs.dtype) != (ours.shape, ours.dtype):
        return False
    taken.add(user)
    found.last, found.shortcut = user, other
    return True
