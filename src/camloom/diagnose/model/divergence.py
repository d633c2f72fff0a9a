"""Finding the first node after which an engine and the reference part."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx

from camloom.engine import BatchProfile, Engine
from camloom.engine.choice import Choices
from camloom.engine.engine import engine_for
from camloom.graph.dynamic.equivalence import jumps
from camloom.graph.inference import Types, declared, dtype_of, infer_types, shape_of
from camloom.graph.runtime import CpuSession, Feeds
from camloom.graph.walk import computed_from, in_running_order, part_of, reads_of, writes_of
from camloom.layers import registry

_MOST_ELEMENTS = 1 << 26  # of the values that one probe gives out
_UNKNOWN_SIZE = 64


def distance(result: Any, expected: Any) -> float:
    """The error's length as a share of the reference's; for integers, the share that differs. NaN is never near."""
    if result.shape != expected.shape:
        return math.inf
    if expected.dtype.kind != "f":
        return float(np.mean(result != expected)) if expected.size else 0.0
    finite = np.isfinite(expected)
    if not (np.isfinite(result[finite]).all() and np.array_equal(result[~finite], expected[~finite], equal_nan=True)):
        return math.inf
    wanted = expected[finite].astype(np.float64)
    return float(np.linalg.norm(result[finite] - wanted)) / max(float(np.linalg.norm(wanted)), 1e-30)


def describe(result: Any, expected: Any) -> str:
    if result.shape != expected.shape:
        return f"has the shape {list(result.shape)} instead of {list(expected.shape)}"
    if expected.dtype.kind != "f":
        return f"differs in {np.count_nonzero(result != expected):,} of {expected.size:,} values"
    if (bad := ~np.isfinite(result) & np.isfinite(expected)).any():
        largest = np.abs(expected[np.isfinite(expected)]).max()
        hint = ", beyond float16's 65,504" * bool(largest > 65504)
        return f"has {bad.sum():,} NaNs or infinities, where the reference reaches {largest:.3g}{hint}"
    with np.errstate(all="ignore"):
        largest = np.nanmax(np.abs(result.astype(np.float64) - expected), initial=0)
    return f"is off by {distance(result, expected):.2g} of its size, and by up to {largest:.3g}"


class Reference:
    """float32 ONNX Runtime on the CPU, with each layer's NumPy reference."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.model = model
        self._layers = {name: layer.reference_only() for name, layer in registry.known().items()}
        self._whole = self._session(model)

    def _session(self, model: onnx.ModelProto) -> CpuSession:
        with registry.preferring(self._layers):
            return CpuSession(model, optimize=False)

    def run(self, feeds: Feeds, names: list[str] | None = None) -> Feeds:
        return (self._session(part_of(self.model, names)) if names else self._whole).run(_widened(feeds))

    def run_node(self, node: onnx.NodeProto, values: Feeds, feeds: Feeds) -> Feeds:
        """One node on the given values, with whatever else it needs made from the model's inputs."""
        values = _widened({name: values[name] for name in reads_of(node) if name in values})
        inputs = [declared(name, x.dtype) for name, x in values.items()]
        nodes = [each for each in self.model.graph.node if values.keys().isdisjoint(each.output)]
        part = part_of(self.model, writes_of(node), nodes, [*self.model.graph.input, *inputs])
        return self._session(part).run(_widened(feeds) | values)


def _widened(feeds: Feeds) -> Feeds:
    return {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}


class Divergence(NamedTuple):
    text: str
    is_a_tie: bool  # the node is right, but picks among values that differ by rounding


def first_divergence(engine: Engine, reference: Reference, feeds: Feeds, batch: int, limit: float) -> Divergence | None:
    """Runs the same back end with inner values as outputs, a part of the graph at a time. It is not compiled."""
    types, theirs = infer_types(engine.graph), infer_types(reference.model)
    choices = Choices(BatchProfile(batch, batch, batch), engine.backend, engine.device, engine.precision, compile=False)
    computed = {name for node in engine.graph.graph.node for name in node.output} & _data(reference.model)
    comparable = {name for name in computed if dtype_of(types.get(name))}
    tie = None
    for nodes in _parts(in_running_order(reference.model.graph.node), comparable, theirs, batch):
        names = list(dict.fromkeys(x for node in nodes for x in (*reads_of(node), *node.output) if x in comparable))
        probe = part_of(engine.graph, names)
        for value in probe.graph.output:
            value.type.tensor_type.elem_type = types[value.name].tensor_type.elem_type
        with engine_for(probe, choices) as runner:
            results, expected = runner.run(feeds), reference.run(feeds, names)
        for node in nodes:
            for name in (x for x in node.output if x in results and distance(results[x], expected[x]) > limit):
                text = f'{node.op_type} with output "{name}", which {describe(results[name], expected[name])}'
                if not jumps(node) or distance(results[name], reference.run_node(node, results, feeds)[name]) > limit:
                    return Divergence(text, False)
                tie = tie or Divergence(text, True)
                comparable -= _data(reference.model, node.output)  # all that follows a different pick differs
                results = {each: x for each, x in results.items() if each in comparable}
                break
    return tie


def _data(model: onnx.ModelProto, sources: Any = None) -> set[str]:
    """The values that depend on the numbers in these, or in the model's inputs."""
    return computed_from(sources or (value.name for value in model.graph.input), in_running_order(model.graph.node))


def _parts(
    nodes: list[onnx.NodeProto], comparable: set[str], types: Types, batch: int
) -> Iterator[list[onnx.NodeProto]]:
    part, elements = [], 0
    for node in (node for node in nodes if comparable.intersection(node.output)):
        part.append(node)
        for name in node.output:
            shape = shape_of(name, types.get(name)) or (1, 1 << 20)
            elements += batch * math.prod(size if isinstance(size, int) else _UNKNOWN_SIZE for size in shape[1:])
        if elements > _MOST_ELEMENTS:
            yield part
            part, elements = [], 0
    if part:
        yield part
