"""The rewriting of one node: what a rule may ask, and the edits it may make."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx

from camloom.graph.dynamic.layout import Array, Layout, Layouts, Shape
from camloom.graph.dynamic.trace import Trace


class BatchRefusal(Exception):
    """The batch cannot pass this node. `mixes` says that the node itself combines samples, so no edit can help."""

    def __init__(self, node: onnx.NodeProto, reason: str, *, mixes: bool = False) -> None:
        output = next(filter(None, node.output))
        super().__init__(f'{node.op_type} with output "{output}" {reason}')
        self.mixes = mixes


class Step:
    """A copy of a node to edit, and the new nodes and constants that go before it.

    Edits never touch an existing constant, which other nodes may share. Tensors keep their names, and those that
    hold no batch keep their values too, so the two models can be compared at any tensor.
    """

    def __init__(self, node: onnx.NodeProto, trace: Trace, layouts: Layouts, choice: int = 0) -> None:
        self.original = node
        self.node = onnx.NodeProto()
        self.node.CopyFrom(node)
        self.trace = trace
        self.layouts = layouts
        self.before: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.option_count = 1
        self._choice = choice
        self._names_made = 0

    def input(self, index: int) -> str:
        return self.original.input[index] if index < len(self.original.input) else ""

    def layout(self, index: int) -> Layout | None:
        return self.layouts.get(self.input(index))

    def shape(self, index: int) -> Shape:
        return self.trace.shapes[self.input(index)]

    def output_shape(self, index: int = 0) -> Shape:
        return self.trace.shapes[self.original.output[index]]

    def data_layout(self) -> Layout:
        """The layout of the first input, for an operator whose other inputs are settings."""
        layout = self.layout(0)
        if layout is None or any(name in self.layouts for name in self.original.input[1:]):
            raise self.refusal("takes a weight or setting from the samples, and has only one for the whole batch")
        return layout

    def attribute(self, name: str, default: Any = None) -> Any:
        found = next((each for each in self.original.attribute if each.name == name), None)
        return default if found is None else onnx.helper.get_attribute_value(found)

    def integers(self, name: str, index: int) -> list[int] | None:
        """A list that is an attribute in older operator sets and an input in newer ones."""
        return self.trace.value(self.input(index)).ravel().tolist() if self.input(index) else self.attribute(name)

    def choose(self, options: Sequence[Layout]) -> Layout:
        """The first reading, unless a later node has refused it."""
        self.option_count = len(options)
        return options[min(self._choice, len(options) - 1)]

    def refusal(self, reason: str) -> BatchRefusal:
        return BatchRefusal(self.original, reason)

    def mixing(self, reason: str = "works along the batch axis, so samples would influence each other") -> BatchRefusal:
        # With an operand computed from shapes, such as a Range over the batch, the node may yet keep samples apart.
        return BatchRefusal(self.original, reason, mixes=self.trace.from_shapes.isdisjoint(self.original.input))

    def set_attribute(self, name: str, value: Any) -> None:
        """Sets an attribute, or removes it if the value is None."""
        for index, attribute in enumerate(self.node.attribute):
            if attribute.name == name:
                del self.node.attribute[index]
                break
        if value is not None:
            self.node.attribute.append(onnx.helper.make_attribute(name, value))

    def set_input(self, index: int, name: str) -> None:
        self.node.input.extend([""] * (index + 1 - len(self.node.input)))
        self.node.input[index] = name
        while not self.node.input[-1]:
            self.node.input.pop()

    def set_integers(self, name: str, index: int, values: Sequence[int], *, input_since: int) -> None:
        if self.trace.opset >= input_since:
            self.set_input(index, self.vector(values))
        else:
            self.set_attribute(name, list(values))

    def become(self, op_type: str, inputs: Sequence[str], **attributes: Any) -> None:
        self.node = onnx.helper.make_node(op_type, inputs, self.original.output, self.original.name, **attributes)

    def emit(self, op_type: str, inputs: Sequence[str], **attributes: Any) -> str:
        name = self._new_name(op_type)
        self.before.append(onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def constant(self, array: Array) -> str:
        self.constants.append(onnx.numpy_helper.from_array(array, self._new_name("constant")))
        return self.constants[-1].name

    def vector(self, values: Sequence[int | str]) -> str:
        """An int64 vector of numbers and of one-element tensors."""
        if not any(isinstance(value, str) for value in values):
            return self.constant(np.array(values, np.int64))
        parts: list[str] = []
        numbers: list[int] = []
        for value in values:
            if isinstance(value, str):
                parts += [self.vector(numbers), value] if numbers else [value]
                numbers = []
            else:
                numbers.append(value)
        parts += [self.vector(numbers)] if numbers else []
        return parts[0] if len(parts) == 1 else self.emit("Concat", parts, axis=0)

    def batch_times(self, factor: int = 1) -> str:
        """The batch size at run time, times a factor, as a one-element tensor."""
        batch = self.emit("Gather", [self.emit("Shape", [self.trace.main_input]), self.vector([0])])
        return batch if factor == 1 else self.emit("Mul", [batch, self.vector([factor])])

    def with_slot(self, name: str, slot: int, value: int | str) -> str:
        """A vector of sizes with one entry replaced. The others stay computed if they were."""
        values: list[int | str] = self.trace.value(name).tolist()
        if self.trace.is_constant(name):
            return self.vector([*values[:slot], value, *values[slot + 1 :]])
        picks = [len(values) if index == slot else index for index in range(len(values))]
        return self.emit("Gather", [self.vector([name, value]), self.vector(picks)])

    def rescaled_slot(self, name: str, slot: int, layout: Layout) -> str:
        """A vector of sizes in which one entry counts the present batch instead of the exported one."""
        if layout.per_sample == 1 or self.trace.is_constant(name):
            return self.with_slot(name, slot, self.batch_times(layout.per_sample))
        size = self.emit("Div", [self.emit("Gather", [name, self.vector([slot])]), self.vector([self.trace.batch])])
        return self.with_slot(name, slot, self.emit("Mul", [size, self.batch_times()]))

    def unsqueezed(self, name: str, axes: Sequence[int]) -> str:
        if not axes:
            return name
        if self.trace.opset >= 13:
            return self.emit("Unsqueeze", [name, self.vector(axes)])
        return self.emit("Unsqueeze", [name], axes=list(axes))

    def _new_name(self, kind: str) -> str:
        while True:
            self._names_made += 1
            name = f"{next(filter(None, self.original.output))}/batch/{kind}_{self._names_made}"
            if name not in self.trace.names:
                return name
