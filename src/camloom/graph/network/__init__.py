"""Networks built, extended and edited in code."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import onnx

from camloom.errors import ArgumentError, LayerError, ModelError, quoted, suggest
from camloom.graph.inference import dtype_of, make_type, shape_of
from camloom.graph.loading import ModelSource, describe_source, layers_of, load_model, save_model
from camloom.graph.network.draft import Draft
from camloom.graph.network.value import Value
from camloom.graph.opsets import IR_VERSION, OPSET, upgraded
from camloom.layers import Layer, registry
from camloom.layers.nodes import attributes_of, call_of, custom_nodes, make_node
from camloom.layers.sizes import Size
from camloom.runtime import checks

__all__ = ["Network", "Value", "inline_layers"]


class _NoSuchOutput(ArgumentError, KeyError):
    __str__ = ArgumentError.__str__  # KeyError's would quote the message


class _Outputs(dict[str, Value]):
    def __missing__(self, name: str) -> Value:
        raise _NoSuchOutput(f"the network has no output {quoted(name)}; its outputs are {', '.join(self) or 'none'}")

    def pop(self, name: str, *default: Any) -> Any:
        return super().pop(name, *default or [self[name]])


class Network:
    """An empty network, or an existing model to append to. It copies its weights and keeps its layers alive.

    `inputs` and `outputs` are dicts of values by name. Take an entry out of `outputs` to drop that output.
    """

    def __init__(self, model: ModelSource | None = None) -> None:
        if model is None:
            opsets = [onnx.helper.make_opsetid("", OPSET)]
            graph = onnx.ModelProto(ir_version=IR_VERSION, opset_import=opsets, producer_name="camloom")
            graph.graph.name = "network"
        else:
            graph = upgraded(load_model(model), describe_source(model))
        with registry.preferring(layers_of(model)):
            self._draft, known = Draft(graph), registry.known()
        self._draft.layers.update((x.op_type, known[x.op_type]) for x in custom_nodes(graph) if x.op_type in known)
        self.outputs: dict[str, Value] = _Outputs((value.name, self[value.name]) for value in graph.graph.output)

    @property
    def inputs(self) -> dict[str, Value]:
        return {name: self[name] for name in self._draft.inputs}

    @property
    def layers(self) -> dict[str, Layer]:
        return dict(self._draft.layers)

    def input(self, name: str, shape: Sequence[int | str], dtype: Any = "float32") -> Value:
        """A new input. A size that is given as a name, such as "batch", is symbolic."""
        if _checked(name) in self._draft.names or name in self.outputs:
            raise ArgumentError(f"the name {quoted(name)} is taken; choose another for the input")
        if not isinstance(shape, list | tuple):
            raise ArgumentError(f'the shape is {quoted(shape)}; it must be a tuple, such as ("batch", 3, 224, 224)')
        sizes = tuple(
            Size(size) if size and isinstance(size, str) else checks.integer('a size (or a name, as "batch")', size, 1)
            for size in shape
        )
        self._draft.types[name] = make_type(checks.dtype(dtype), sizes)
        self._draft.inputs.append(name)
        self._draft.names.add(name)
        return self[name]

    def output(self, name: Any, value: Any = None) -> None:
        """Make `value` an output. A layer's several results become NAME_RESULT, or with no name just RESULT."""
        if value is None and hasattr(name, "_asdict"):
            named = name._asdict()
        elif hasattr(value, "_asdict"):
            named = {f"{_checked(name)}_{field}": each for field, each in value._asdict().items()}
        else:
            named = {_checked(name): value}
        self.outputs.update({name: self._own(f"output {quoted(name)}", value) for name, value in named.items()})

    def __getitem__(self, name: str) -> Value:
        """Any value of the graph, by its name in ONNX."""
        if name not in self._draft.names:
            raise ArgumentError(f"the network has no value {quoted(name)}; {suggest(name, self._draft.names)[:200]}")
        return Value(self._draft, name)

    def replace(self, nodes: str, by: Layer | Callable[..., Any], **attributes: Any) -> int:
        """Replace each node of this operator, or the one with this name or output, and return how many there were.

        `by` is a layer, or a function of values. It gets the node's inputs, and by name its attributes and these.
        A layer that is given attributes here takes only those of the node's that it declares.
        """
        found = [node for node in self._draft.nodes if nodes in (node.op_type, node.name, *node.output)]
        if not found:
            kinds = sorted({node.op_type for node in self._draft.nodes})
            raise ArgumentError(f"the network has no node {quoted(nodes)}; {suggest(str(nodes), kinds)}")

        def make(node: onnx.NodeProto, inputs: list[Any]) -> Any:
            own = attributes_of(node)
            if isinstance(by, Layer):
                own = {name: x for name, x in own.items() if not attributes or name in by.parameters.attributes}
                tensors = dict(zip(by.parameters.tensors, inputs, strict=False))
                if len(inputs) > len(tensors):
                    raise LayerError(f"it has {len(inputs)} inputs, but {by} takes only {', '.join(tensors)}")
                weights = {name: x for name, x in attributes.items() if name in by.parameters.tensors}
                given = {name: x for name, x in (own | attributes).items() if name not in weights}
                return by(**tensors | weights, **by.parameters.settle(given, strict=False))
            return by(*inputs, **_defaults(node, self._draft.opset, by) | own | attributes)

        self._substitute(found, make)
        return len(found)

    def _substitute(self, nodes: list[onnx.NodeProto], make: Callable[[onnx.NodeProto, list[Any]], Any]) -> None:
        """All of them, or none if one fails."""
        draft, links = self._draft, []
        for node in nodes:
            outputs = [name for name in node.output if name]
            try:
                made = make(node, [self[name] if name else None for name in node.input])
                results = list(made) if isinstance(made, list | tuple) else [made]
                if len(results) != len(outputs):
                    raise ModelError(f"it has {len(outputs)} outputs, but what replaces it gives {len(results)}")
                links += [
                    self._link(self._own("the result", x), name) for x, name in zip(results, outputs, strict=True)
                ]
            except (ArgumentError, ModelError, TypeError) as error:
                kind = ModelError if isinstance(error, TypeError) else type(error)
                raise kind(f'the {node.op_type} node with output "{outputs[0]}": {error}') from error
        gone = set(map(id, nodes))
        draft.nodes = [node for node in draft.nodes if id(node) not in gone] + links

    def _link(self, value: Value, name: str) -> onnx.NodeProto:
        """A node that puts `value` in the place of an older one, which it must be like as far as that is known."""
        types = self._draft.types
        old, new = (shape_of(each, types.get(each)) for each in (name, value.name))
        sizes = zip(old or (), new or (), strict=False)
        if (
            (old is not None and new is not None and len(old) != len(new))
            or any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in sizes)
            or len({dtype_of(types.get(each)) for each in (name, value.name)} - {None}) > 1
        ):
            describe = self._draft.describe
            raise ModelError(f"it gives {describe(name)}, but what replaces it gives {describe(value.name)}")
        if old is None and value.name in types:
            types[name] = types[value.name]
        return make_node("Identity", [value.name], [name], {})

    def _own(self, subject: str, value: Any) -> Value:
        if not isinstance(value, Value) or value._draft is not self._draft:
            raise ArgumentError(f"{subject} is {quoted(value)}; it must be a value of this network")
        return value

    def to_onnx(self) -> onnx.ModelProto:
        """A new model, without whatever the outputs do not need. Layers are nodes of the domain "camloom"."""
        if not self.outputs:
            raise ModelError('the network has no output; add one with net.output("name", value)')
        named = {name: self._own(f"output {quoted(name)}", value).name for name, value in self.outputs.items()}
        for name in (name for name in self._draft.inputs if named.get(name, name) != name):
            raise ArgumentError(f"the output {quoted(name)} has the name of an input; give net.output another name")
        return self._draft.finish(named)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_onnx()` to a file."""
        save_model(self.to_onnx(), Path(path))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name} {self._draft.describe(value.name)}" for name, value in side.items())
            for side in (self.inputs, self.outputs)
        )
        return f"<Network: {inputs} -> {outputs}>"


def inline_layers(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with each layer that has an expression replaced by it. If there is none, `model` itself."""

    def expressible(graph: onnx.ModelProto) -> set[str]:
        known = registry.known()
        return {x.output[0] for x in custom_nodes(graph) if x.op_type in known and known[x.op_type].expression}

    def express(node: onnx.NodeProto, inputs: list[Any]) -> Any:
        call = call_of(node)
        made = call.layer.expression(inputs, call.attributes)
        return [made.get(name) for name in call.layer.outputs] if isinstance(made, dict) else made

    for _ in range(_MOST_NESTED):
        if not (names := expressible(model)):
            return model
        net = Network(model)
        net._substitute([node for node in net._draft.nodes if node.output[0] in names], express)
        model = net.to_onnx()
    raise LayerError(f"layers' expressions use each other over {_MOST_NESTED} deep; does one use its own layer?")


_MOST_NESTED = 8


def _defaults(node: onnx.NodeProto, opset: int, function: Callable[..., Any]) -> dict[str, Any]:
    """ONNX's defaults for those of a standard operator's attributes that the function asks for."""
    if not onnx.defs.has(node.op_type, opset):
        return {}
    known, asked = onnx.defs.get_schema(node.op_type, opset).attributes, inspect.signature(function).parameters
    values = [known[name].default_value for name in asked if name in known and known[name].default_value.name]
    return attributes_of(onnx.NodeProto(attribute=values))


def _checked(name: Any) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f'the name is {quoted(name)}; it must be text, as in net.output("y", value)')
    return name
