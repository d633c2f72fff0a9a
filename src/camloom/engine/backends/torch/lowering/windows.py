"""The geometry that convolutions and pooling share: kernel, strides, dilations and padding."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

from camloom.engine.backends.torch.lowering.builder import Builder
from camloom.engine.backends.torch.lowering.registry import Node
from camloom.engine.backends.torch.lowering.values import Dim, Refusal, Value, compute


@dataclass
class Window:
    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[Dim]
    after: list[Dim]
    auto_pad: str

    @classmethod
    def of(cls, node: Node) -> "Window":
        """The window as the attributes give it. SAME padding is left to `fit`, or to `share` for a transposed one."""
        rank = node[0].ndim - 2
        if not 1 <= rank <= 3:
            raise Refusal(f"windows over {rank} axes")
        kernel = node.attr("kernel_shape") or list(node.constant(1).shape[2:])
        auto_pad = node.choice("auto_pad", "NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER")
        pads = node.attr("pads")
        if not pads or auto_pad == "VALID":
            pads = [0] * 2 * rank
        strides, dilations = node.attr("strides", [1] * rank), node.attr("dilations", [1] * rank)
        return cls(kernel, strides, dilations, pads[:rank], pads[rank:], auto_pad)

    @property
    def spans(self) -> list[int]:
        return [(size - 1) * dilation + 1 for size, dilation in zip(self.kernel, self.dilations, strict=True)]

    @property
    def same(self) -> bool:
        return self.auto_pad.startswith("SAME")

    @property
    def symmetric(self) -> bool:
        return self.before == self.after and all(isinstance(pad, int) and pad >= 0 for pad in self.before)

    def fit(self, g: Builder, x: Value) -> "Window":
        """Work out SAME padding, which depends on the input's size unless the stride is 1."""
        if self.same:
            totals: list[Dim] = []
            for axis, (span, stride) in enumerate(zip(self.spans, self.strides, strict=True), 2):
                left_over = 0 if stride == 1 else compute(operator.mod, g.size(x, axis) - 1, stride)
                totals.append(compute(max, span - 1 - left_over, 0))
            self.share(totals)
        return self

    def share(self, totals: list[Dim]) -> None:
        """Divide each axis's padding between its ends."""
        small = [total // 2 for total in totals]
        large = [total - half for total, half in zip(totals, small, strict=True)]
        self.before, self.after = (small, large) if self.auto_pad == "SAME_UPPER" else (large, small)


def pad_list(before: Sequence[Dim], after: Sequence[Dim]) -> list[Dim]:
    """Padding in the order of `F.pad`: the last axis first, and both ends of an axis together."""
    return [pad for pair in zip(reversed(before), reversed(after), strict=True) for pad in pair]
