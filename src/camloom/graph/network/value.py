"""The usual layers, as methods of a value. Arguments and layouts are PyTorch's."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from camloom.errors import ModelError, quoted
from camloom.graph.network.arithmetic import Arithmetic
from camloom.layers.sizes import Dim, Size
from camloom.runtime import checks

Pair = int | tuple[int, int]


class Value(Arithmetic):
    def scale(self, scale: Any = 1, shift: Any = 0, axis: int = 1) -> "Value":
        """`x * scale + shift`, each a number or one for each entry of `axis`."""
        return self * self._along(scale, axis) + self._along(shift, axis)

    def batch_norm(self, mean: Any, variance: Any, scale: Any, shift: Any, epsilon: float = 1e-5) -> "Value":
        return self.op("BatchNormalization", *map(self._same, (scale, shift, mean, variance)), epsilon=float(epsilon))

    def conv2d(
        self, weight: Any, bias: Any = None, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, groups: int = 1
    ) -> "Value":
        """`weight` is [outputs, inputs / groups, height, width]."""
        return self._convolve("Conv", weight, bias, groups, _window(stride, padding, dilation))

    def conv_transpose2d(
        self, weight: Any, bias: Any = None, stride: Pair = 1, padding: Pair = 0, dilation: Pair = 1, groups: int = 1
    ) -> "Value":
        """`weight` is [inputs, outputs / groups, height, width]."""
        return self._convolve("ConvTranspose", weight, bias, groups, _window(stride, padding, dilation))

    def linear(self, weight: Any, bias: Any = None) -> "Value":
        """`weight` is [outputs, inputs]."""
        product = self @ self._same(weight).transpose(1, 0)
        return product if bias is None else product + bias

    def max_pool2d(
        self,
        kernel_size: Pair,
        stride: Pair | None = None,
        padding: Pair = 0,
        dilation: Pair = 1,
        ceil_mode: bool = False,
    ) -> "Value":
        kernel = checks.pair("kernel_size", kernel_size, 1)
        window = _window(kernel if stride is None else stride, padding, dilation)
        if any(pad > size // 2 for pad, size in zip(window["pads"], kernel, strict=False)):
            raise ModelError(f"padding is {padding}; it must be at most half of kernel_size, which is {kernel_size}")
        if ceil_mode:
            # Runtimes and opsets differ on a last window that starts in the padding. So round down instead, and
            # pad the far side just enough for the windows that PyTorch has.
            axes = zip(kernel, window["strides"], window["pads"], window["dilations"], strict=False)
            far = [min(pad + step - 1, gap * (size - 1)) for size, step, pad, gap in axes]
            if any(pad >= size for pad, size in zip(far, kernel, strict=True)):  # more than ONNX Runtime takes
                window["pads"] = (*window["pads"][:2], 0, 0)
                return self.pad((0, far[0]), (0, far[1]), value=-math.inf).op("MaxPool", kernel_shape=kernel, **window)
            window["pads"] = (*window["pads"][:2], *far)
        return self.op("MaxPool", kernel_shape=kernel, **window)

    def avg_pool2d(self, kernel_size: Pair, stride: Pair | None = None, padding: Pair = 0) -> "Value":
        """Padding counts as zeros."""
        window = _window(kernel_size if stride is None else stride, padding, 1)
        window.update(dilations=None, count_include_pad=1)
        return self.op("AveragePool", kernel_shape=checks.pair("kernel_size", kernel_size, 1), **window)

    def upsample(self, factor: Pair, mode: str = "nearest") -> "Value":
        scales = np.array([1, 1, *checks.pair("factor", factor, 1)], np.float32)
        if checks.choice("mode", mode, ("nearest", "bilinear")) == "bilinear":
            return self.op("Resize", None, scales, mode="linear")
        return self.op("Resize", None, scales, coordinate_transformation_mode="asymmetric", nearest_mode="floor")

    def pad(self, *sides: tuple[int, int], value: float = 0) -> "Value":
        """(before, after) for each of the last axes, in their order."""
        if len(sides) > self.ndim or not all(isinstance(side, list | tuple) and len(side) == 2 for side in sides):
            raise ModelError(f"pad got {quoted(sides)}; give (before, after) for each of the last axes of {self}")
        before, after = zip(*[(0, 0)] * (self.ndim - len(sides)), *sides, strict=True)
        return self.op("Pad", [*before, *after], self._same(value))

    def relu(self) -> "Value":
        return self.op("Relu")

    def leaky_relu(self, slope: float = 0.01) -> "Value":
        return self.op("LeakyRelu", alpha=float(slope))

    def prelu(self, slope: Any, axis: int = 1) -> "Value":
        return self.op("PRelu", self._along(slope, axis))

    def sigmoid(self) -> "Value":
        return self.op("Sigmoid")

    def silu(self) -> "Value":
        return self * self.sigmoid()

    def tanh(self) -> "Value":
        return self.op("Tanh")

    def exp(self) -> "Value":
        return self.op("Exp")

    def log(self) -> "Value":
        return self.op("Log")

    def sqrt(self) -> "Value":
        return self.op("Sqrt")

    def clip(self, low: float | None = None, high: float | None = None) -> "Value":
        return self.op("Clip", *(None if limit is None else self._same(limit) for limit in (low, high)))

    def softmax(self, axis: int = -1) -> "Value":
        return self.op("Softmax", axis=axis)

    def sum(self, axis: int | Sequence[int], keepdims: bool = False) -> "Value":
        return self._reduce("ReduceSum", axis, keepdims)

    def mean(self, axis: int | Sequence[int], keepdims: bool = False) -> "Value":
        return self._reduce("ReduceMean", axis, keepdims)

    def max(self, axis: int | Sequence[int], keepdims: bool = False) -> "Value":
        return self._reduce("ReduceMax", axis, keepdims)

    def argmax(self, axis: int, keepdims: bool = False) -> "Value":
        return self.op("ArgMax", axis=axis, keepdims=int(keepdims))

    def transpose(self, *axes: Any) -> "Value":
        """The new order of all axes."""
        order = [checks.integer("an axis", axis, -self.ndim, self.ndim - 1) % self.ndim for axis in _listed(axes)]
        if order and sorted(order) != list(range(self.ndim)):
            raise ModelError(f"transpose got {order}; it needs each of the {self.ndim} axes of {self} once")
        return self.op("Transpose", perm=order or None)

    def concat(self, *others: Any, axis: int = 1) -> "Value":
        return self.op("Concat", *map(self._same, others), axis=axis)

    def flatten(self) -> "Value":
        """[batch, all the rest]."""
        return self.reshape(self.shape[0], -1)

    def reshape(self, *shape: Any) -> "Value":
        """The whole shape. A symbolic size may stay where it is, as in `x.reshape(x.shape[0], -1)`, or replace -1."""
        old, new = self.shape, _listed(shape)
        old_sizes = [*old, *[None] * len(new)]
        new = [old[axis] if isinstance(x, str) and x == str(old_sizes[axis]) else x for axis, x in enumerate(new)]
        kept = {axis for axis, size in enumerate(new) if isinstance(size, Size) and size == old_sizes[axis]}
        if old and new and new[0] == old[0]:
            kept.add(0)
        written = [0 if axis in kept else -1 if isinstance(size, Size) else size for axis, size in enumerate(new)]
        for axis in set(range(len(new))) - kept:
            if checks.integer("a size of the new shape", written[axis], -1) == 0:  # to ONNX, the old size
                raise ModelError(f"{self} cannot be reshaped to a size of 0; to keep that size, give x.shape[{axis}]")
        whole: Dim = math.prod(size for axis, size in enumerate(old) if axis not in kept)
        known = math.prod(size for size in written if size > 0)
        misfit = isinstance(whole, int) and (whole % known if -1 in written else whole != known)
        if written.count(-1) > 1 or misfit or (isinstance(whole, Size) and -1 not in written):
            hint = "keep the batch with x.shape[0], and use -1 at most once"
            raise ModelError(f"{self} cannot be reshaped to {quoted(list(new))}; {hint}")
        return self.op("Reshape", np.array(written, np.int64))._declare(
            tuple(whole // known if size == -1 else size if isinstance(size, Size) else int(size) for size in new)
        )

    def _reduce(self, op_type: str, axis: int | Sequence[int], keepdims: bool) -> "Value":
        return self.op(op_type, _listed([axis]), keepdims=int(keepdims))

    def _along(self, given: Any, axis: int) -> "Value":
        """One number, or one for each entry of `axis`, shaped to broadcast."""
        value = self._same(given)
        if not value.ndim:
            return value
        axis, count = checks.integer("axis", axis, -self.ndim, self.ndim - 1) % self.ndim, math.prod(value.shape)
        if count not in (1, self.shape[axis]) and isinstance(self.shape[axis], int):
            raise ModelError(f"there are {count} values for axis {axis} of {self}; give one, or one for each entry")
        return value.reshape(count, *[1] * (self.ndim - axis - 1))

    def _convolve(self, op_type: str, weight: Any, bias: Any, groups: int, window: dict[str, Any]) -> "Value":
        kernel, groups = self._same(weight), checks.integer("groups", groups, 1)
        if not self.ndim == kernel.ndim == 4:
            raise ModelError(f"a convolution of {self} has the weight {list(kernel.shape)}; both need four axes")
        first, second = kernel.shape[:2]
        takes, gives = (second * groups, first) if op_type == "Conv" else (first, second * groups)
        if isinstance(self.shape[1], int) and takes != self.shape[1]:
            raise ModelError(f"the weight {list(kernel.shape)} takes {takes} channels, so it does not fit {self}")
        shift = None if bias is None else self._same(bias)
        if shift is not None and shift.shape != (gives,):
            raise ModelError(f"the bias is {list(shift.shape)}; the weight {list(kernel.shape)} needs [{gives}]")
        return self.op(op_type, kernel, shift, group=groups, **window)


def _window(stride: Pair, padding: Pair, dilation: Pair) -> dict[str, Any]:
    return {
        "strides": checks.pair("stride", stride, 1),
        "pads": checks.pair("padding", padding, 0) * 2,
        "dilations": checks.pair("dilation", dilation, 1),
    }


def _listed(items: Sequence[Any]) -> list[Any]:
    """Arguments that may also have been given as one sequence."""
    return list(items[0] if len(items) == 1 and isinstance(items[0], list | tuple) else items)
