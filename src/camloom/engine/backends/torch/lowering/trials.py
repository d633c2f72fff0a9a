"""Settling, while lowering, a number that the model computes from sizes and that decides a rank.

PyTorch exports `x.squeeze(2)` as "if axis 2 has size 1", and the branches differ in rank, so one must be chosen now.
The graph so far is run on meta tensors, which hold no data, with a few values for the free sizes. That is no guarantee
for all values, so the module also checks the answer whenever it runs, at no cost once Dynamo has traced it.
"""

from collections.abc import Sequence
from typing import Any

import onnx
import torch
from torch import fx

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.values import (
    Dim,
    FxTensor,
    HostSize,
    Refusal,
    Value,
    compute,
    items_of,
    onnx_dtype,
)

# A free first axis, and any other free axis: large enough, and even enough, for the strides of a backbone.
_TRIALS = ((1, 224), (2, 448), (5, 672))


class Trials:
    def __init__(self, g: Builder, inputs: Sequence[onnx.ValueInfoProto]) -> None:
        self._g = g
        self._inputs = inputs
        self._runs: list[dict[fx.Node, Any]] = []

    def condition(self, value: Value) -> bool:
        if isinstance(value, FxTensor):
            raise Refusal("a condition that depends on tensor data")
        return bool(self._settle(compute(_as_number, items_of(value).item()), "the condition of an If"))

    def size(self, value: Value, axis: int) -> int:
        return self._settle(self._g.size(value, axis), "the number of coordinates in an index")

    def _settle(self, item: Dim, what: str) -> int:
        if not isinstance(item, HostSize):
            return item
        self._runs = self._runs or [self._feeds(*sizes) for sizes in _TRIALS]
        answers = {self._evaluate(item.ref, known) for known in self._runs}
        if len(answers) > 1:
            raise Refusal(f"a way to let {what} change with the batch or another free size")
        answer = answers.pop()
        self._g.check(_expect, item, answer, what)
        return answer

    def _feeds(self, batch: int, side: int) -> dict[fx.Node, Any]:
        feeds = {}
        for placeholder, info in zip(self._g.graph.find_nodes(op="placeholder"), self._inputs, strict=True):
            declared = info.type.tensor_type
            sizes = [dim.dim_value for dim in declared.shape.dim]
            shape = [size if size > 0 else side if axis else batch for axis, size in enumerate(sizes)]
            feeds[placeholder] = torch.empty(shape, dtype=onnx_dtype(declared.elem_type), device="meta")
        return feeds

    def _evaluate(self, wanted: fx.Node, known: dict[fx.Node, Any]) -> Any:
        needed, pending = set(), [wanted]
        while pending:
            if (node := pending.pop()) not in known and node not in needed:
                needed.add(node)
                pending += node.all_input_nodes
        for node in filter(needed.__contains__, self._g.graph.nodes):
            known[node] = on_meta(node, known, self._g.buffers)
        return known[wanted]


def on_meta(node: fx.Node, known: dict[fx.Node, Any], buffers: dict[str, torch.Tensor]) -> Any:
    """A node's value from those of its inputs, with meta tensors for all tensors."""
    args, kwargs = fx.node.map_arg((node.args, dict(node.kwargs)), known.__getitem__)
    kwargs = {key: "meta" if key == "device" else value for key, value in kwargs.items()}
    if not isinstance(node.target, str):
        return node.target(*args, **kwargs)
    if node.op == "get_attr":
        return buffers[node.target].to("meta")
    return getattr(args[0], node.target)(*args[1:], **kwargs)


def _as_number(condition: bool) -> int:
    """Dynamo can branch on a symbolic condition, but cannot compare it."""
    return 1 if condition else 0


def _expect(number: int, answer: int, what: str) -> None:
    if number != answer:
        raise RuntimeError(f"{what} is not the same at this size as at others; use the onnxruntime back end")
