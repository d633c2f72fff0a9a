"""Operators whose result's size depends on the data. They wait for the GPU, so no CUDA graph holds them."""

import math

import torch

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.precision import wide
from camloom.engine.backends.torch.lowering.registry import Node, lowers
from camloom.engine.backends.torch.lowering.values import Value
from camloom.ops import nms

_TRIAL_ROWS = 7  # on meta tensors, from which trials.py reads only the other sizes


@lowers("NonZero")
def non_zero(g: Builder, node: Node) -> Value:
    return g.call(places_of, g.tensor(node[0]), ndim=2, gives=torch.int64)


@lowers("NonMaxSuppression")
def non_max_suppression(g: Builder, node: Node) -> Value:
    most, iou, score = (next(iter(node.constants(index)), usual) for index, usual in ((2, 0), (3, 0.0), (4, None)))
    options = most, iou, score, bool(node.attr("center_point_box", 0))
    return g.call(survivors, wide(g, node[0]), wide(g, node[1]), *options, ndim=2, gives=torch.int64)


def places_of(x: torch.Tensor) -> torch.Tensor:
    return x.new_empty(x.ndim, _TRIAL_ROWS, dtype=torch.int64) if x.is_meta else x.nonzero().T


def survivors(
    boxes: torch.Tensor, scores: torch.Tensor, most: int, iou: float, score: float | None, has_centres: bool
) -> torch.Tensor:
    """Rows of picture, class and box. Each picture and class that has candidates is one image for `nms`."""
    found = places_of(scores > (-math.inf if score is None else score)).T
    if found.is_meta:
        return found
    if most <= 0 or not len(found):
        return found[:0]
    pictures, classes, rows = found.T
    _, group, counts = (pictures * scores.shape[1] + classes).unique_consecutive(True, True)
    firsts, width = counts.cumsum(0) - counts, int(counts.max())
    one, other = boxes[pictures, rows].split(2, 1)
    sides = (one - other / 2, one + other / 2) if has_centres else (one.minimum(other), one.maximum(other))
    table = boxes.new_full((len(counts), width, 5), math.nan)
    places = torch.arange(len(found), device=found.device) - firsts[group]
    table[group, places] = torch.cat([*sides, scores[pictures, classes, rows, None]], 1)
    kept = nms(table[..., :4], table[..., 4], iou_threshold=iou, max_detections=min(most, width)).indices
    return found[(firsts[:, None] + kept)[kept >= 0]]


WAITING = (places_of, survivors)
