"""Working around custom nodes that have no layer, by taking it on trust that they treat each sample alone."""

import copy
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any

import numpy as np
import onnx

from camloom.graph.inference import Types, dtype_of, infer_types, shape_of
from camloom.graph.walk import constants_of
from camloom.layers import Layer, registry
from camloom.layers.nodes import DOMAIN, custom_nodes
from camloom.layers.sizes import Dim, Shape

log = logging.getLogger("camloom")
UNCHECKED = "camloom.unproven"  # in a model's metadata: the operators that were taken on trust


class StandIns:
    """A stand-in gives each sample values made from that sample, in the declared shape, or else in its input's."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._originals: dict[str, onnx.NodeProto] = {}
        self._layers: dict[str, Layer] = {}
        self._guessed: list[str] = []
        known, weights = registry.known(), constants_of(model.graph)
        strangers = [node for node in custom_nodes(model) if node.op_type not in known]
        types = infer_types(model) if strangers else {}
        for number, node in enumerate(strangers):
            name = f"stand_in_{number}"
            self._originals[name] = copy.deepcopy(node)
            first = next((index for index, each in enumerate(node.input) if each and each not in weights), 0)
            self._layers[name] = self._stand_in(name, node, first, types)
            node.CopyFrom(onnx.helper.make_node(name, list(filter(None, node.input)), node.output, domain=DOMAIN))

    def _stand_in(self, name: str, node: onnx.NodeProto, first: int, types: Types) -> Layer:
        declared = [shape_of(output, types.get(output)) for output in node.output]
        batch = (shape_of(node.input[first], types.get(node.input[first])) or (None,))[0]
        forms = [_per_sample(shape, batch) for shape in declared]
        self._guessed += [output for output, form in zip(node.output, forms, strict=True) if form is None]
        place = len(list(filter(None, node.input[:first])))

        def shapes(*inputs: Shape) -> Any:
            x = inputs[place]
            results = [x if form is None else (*form[1][: form[0]], x[0], *form[1][form[0] :]) for form in forms]
            return results if len(results) > 1 else results[0]

        def values(*inputs: Any) -> Any:
            x, results = inputs[place], []
            for form, dtype in zip(forms, dtypes, strict=True):
                axis, shape = form or (0, x.shape[1:])
                results.append(np.stack([np.resize(sample, shape) for sample in x], axis).astype(dtype or x.dtype))
            return tuple(results)

        dtypes = [dtype_of(types.get(output)) or dtype_of(types.get(node.input[first])) for output in node.output]
        outputs = {f"out{index}": dtype for index, dtype in enumerate(dtypes)}
        inputs = [Parameter(f"x{index}", Parameter.POSITIONAL_ONLY) for index, each in enumerate(node.input) if each]
        values.__signature__ = Signature(inputs)  # type: ignore[attr-defined]
        return Layer(values, name=name, shape=shapes, outputs=outputs)

    @contextmanager
    def registered(self) -> Iterator[None]:
        with registry.preferring(self._layers):
            yield

    def explain(self, reason: str) -> str:
        """A refusal in the user's names, with what was assumed."""
        for name, node in reversed(self._originals.items()):
            reason = reason.replace(name, node.op_type)
        if self._guessed:
            reason += f' (taking "{self._guessed[0]}", from a custom node with no layer, to have its input\'s shape)'
        return reason

    def restore(self, model: onnx.ModelProto) -> None:
        """Put the custom nodes back, and say that they are unchecked."""
        for node in (node for node in model.graph.node if node.op_type in self._originals):
            inputs = iter(list(node.input))
            node.CopyFrom(self._originals[node.op_type])
            node.input[:] = [next(inputs) if name else "" for name in node.input]
        if names := ", ".join(dict.fromkeys(node.op_type for node in self._originals.values())):
            onnx.helper.set_model_props(model, {x.key: x.value for x in model.metadata_props} | {UNCHECKED: names})
            log.warning(
                "the dynamic batch is unchecked for %s, which has no registered layer: the graph around it is checked, "
                "but the node must treat each sample alone, and hold no batch size in its attributes",
                names,
            )


def _per_sample(declared: Shape | None, batch: Dim | None) -> tuple[int, tuple[Any, ...]] | None:
    """Which axis of a declared shape is the batch, and the others' sizes. None if that cannot be told."""
    if not declared:
        return None
    free = [axis for axis, size in enumerate(declared) if not isinstance(size, int)]
    axes = free or [axis for axis, size in enumerate(declared) if size == batch or not isinstance(batch, int)]
    return (axes[0], declared[: axes[0]] + declared[axes[0] + 1 :]) if axes and len(free) < 2 else None
