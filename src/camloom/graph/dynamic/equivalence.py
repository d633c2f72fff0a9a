"""The equivalence check: samples that are batched through the new model equal the same samples alone in the original.

Some operators turn a rounding error into another answer. TopK orders two near-equal scores one way at batch 1 and the
other way at batch 3, though nothing is wrong. So both models are cut in front of such operators: what flows into the
cut is compared within the tolerance, and the operator itself is handed the very same, "pinned" values in both.
"""

import bisect
from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
import onnx

from camloom.graph.dynamic.layout import Array, Layouts
from camloom.graph.dynamic.samples import SAMPLE_COUNT, Samples
from camloom.graph.dynamic.step import BatchRefusal
from camloom.graph.dynamic.tiled import all_same
from camloom.graph.dynamic.trace import Trace
from camloom.graph.inference import declared
from camloom.graph.runtime import CpuSession, Feeds, RunFailure
from camloom.graph.walk import part_of, reads_of, tensors_in, writes_of
from camloom.layers.nodes import is_custom

# Relative to each value plus the tensor's typical size, and set by the coarsest type anywhere in the model.
# Kernels add up in another order at another batch size; these are about 10 to 1,000 roundings of the type.
_TOLERANCES: dict[int, float] = {
    onnx.TensorProto.BFLOAT16: 8e-2,
    onnx.TensorProto.FLOAT16: 1e-2,
    onnx.TensorProto.FLOAT: 2e-4,
}
# A tolerance alone would pass swapped samples where outputs hardly depend on inputs. So the error must also be
# small beside the distance to the other samples, unless it is down at a rounding or two of the type.
_SHARE_OF_DISTANCE = 0.25
_ROUNDING_SHARE_OF_TOLERANCE = 1 / 500
_OTHER_VALUES = "gives a sample other values in a batch than alone"
_ORDERING = {"ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual", "Hardmax", "Less", "LessOrEqual", "TopK"}
_ROUNDING = {"Ceil", "Floor", "QuantizeLinear", "Round", "Sign"}
_FLOATS = {onnx.TensorProto.BFLOAT16, onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT, onnx.TensorProto.DOUBLE}
_MOST_PINNED_ELEMENTS = 2**23


class EquivalenceCheck:
    def __init__(self, trace: Trace, original: CpuSession) -> None:
        self._trace = trace
        self._original = original
        graph = trace.model.graph
        types = {tensor.data_type for tensor in tensors_in(graph)}
        types.update(value.type.tensor_type.elem_type for value in graph.input)
        types.update(each.i for node in graph.node if node.op_type == "Cast" for each in node.attribute)
        self._tolerance = max(_TOLERANCES.get(each, 0) for each in {*types, onnx.TensorProto.FLOAT})
        self.output_types: dict[str, np.dtype[Any]] = {}

    def flaw(self, model: onnx.ModelProto, layouts: Layouts, *, must_tell_apart: bool = False) -> str | None:
        """What is wrong with the model, or None. `must_tell_apart` distrusts outputs that ignore the samples."""
        try:
            session = CpuSession(model)
        except RunFailure as failure:
            return f"cannot be loaded after the rewrite ({failure})"
        for samples in self._sizes:
            alone = _alone(self._original, samples, layouts)
            if must_tell_apart and any(all_same([each[name] for each in alone]) for name in alone[0]):
                return "gives the same result for every sample"
            self.output_types = {name: array.dtype for name, array in alone[0].items()}
            flaw = self._compare(session, alone, samples, layouts)
            if flaw == _OTHER_VALUES and tensors_to_pin(self._trace.model, self._trace, layouts):
                flaw = self._flaw_with_pins(list(alone[0]), model, samples, layouts)
            if flaw:
                return flaw
        return None

    def blame(self, model: onnx.ModelProto, layouts: Layouts, flaw: str) -> BatchRefusal:
        """Finds the node after which the two models stop agreeing, by halving, so that few tensors are held."""
        nodes = self._trace.nodes
        flaws = {len(nodes) - 1: flaw}

        def is_wrong_after(position: int) -> bool:
            if found := self._flaw_up_to(position, model, layouts):
                flaws[position] = found
            return position in flaws

        position = bisect.bisect_left(range(len(nodes) - 1), True, key=is_wrong_after)
        return BatchRefusal(nodes[position], flaws[position])

    def _flaw_up_to(self, position: int, model: onnx.ModelProto, layouts: Layouts) -> str | None:
        nodes = self._trace.nodes
        later = {name for node in nodes[position + 1 :] for name in reads_of(node)}
        later.update(value.name for value in model.graph.output)
        live = [name for node in nodes[: position + 1] for name in writes_of(node) if name in later & layouts.keys()]
        flaws = (self._flaw_with_pins(live, model, samples, layouts) for samples in self._sizes if live)
        return next(filter(None, flaws), None)

    def _flaw_with_pins(
        self, names: list[str], model: onnx.ModelProto, samples: Samples, layouts: Layouts
    ) -> str | None:
        old, new = part_of(self._trace.model, names), part_of(model, names)
        pinned: list[Feeds] = []
        if pins := tensors_to_pin(old, self._trace, layouts):
            pinned = _alone(CpuSession(part_of(old, pins)), samples, layouts)
            cut_at_pins(old, pinned[0])
            cut_at_pins(new, pinned[0])
        alone = _alone(CpuSession(old), samples, layouts, pinned)
        try:
            session = CpuSession(new)
        except RunFailure as failure:
            return f"cannot be loaded after the rewrite ({failure})"
        return self._compare(session, alone, samples, layouts, pinned)

    @cached_property
    def _sizes(self) -> list[Samples]:
        """With a second height and width, if the original accepts one, to show that the rewrite has not fixed them."""
        for samples in self._trace.samples.resized():
            try:
                self._original.run(samples.whole())
            except RunFailure:
                continue
            return [self._trace.samples, samples]
        return [self._trace.samples]

    def _compare(
        self, session: CpuSession, alone: list[Feeds], samples: Samples, layouts: Layouts, pinned: Sequence[Feeds] = ()
    ) -> str | None:
        mixed = [0, 1, 2, 0] if samples.batch == 3 else [0, 1, 2]
        in_second_place: list[Feeds] = []
        flaw = None
        for order in (mixed, [mixed[1]] * len(mixed), [2]):
            feeds = samples.feeds(order, layouts)
            if pinned:
                feeds |= pinned_feeds([pinned[number] for number in order], layouts, for_original=False)
            try:
                results = session.run(feeds)
            except RunFailure as failure:
                return f"does not run at batch {len(order)} ({failure})"
            parts = {}
            for name, result in results.items():
                layout, wanted = layouts.get(name), [each[name] for each in alone]
                shape = layout.grown(wanted[0].shape, len(order)) if layout else wanted[0].shape
                if result.shape != shape:
                    return f"gives shape {list(result.shape)} at batch {len(order)}, where {list(shape)} is needed"
                parts[name] = layout.split(result, len(order)) if layout else [result] * len(order)
                if not all(_agrees(got, n, wanted, self._tolerance) for got, n in zip(parts[name], order, strict=True)):
                    flaw = _OTHER_VALUES
            if len(order) > 1:
                in_second_place.append({name: each[1].copy() for name, each in parts.items()})
        # The same sample at the same place in a batch of the same size meets the same arithmetic, so any
        # difference at all comes from its neighbours.
        if not all(all_same([run[name] for run in in_second_place]) for name in in_second_place[0]):
            return "lets the samples of a batch influence each other"
        return flaw


def _alone(original: CpuSession, samples: Samples, layouts: Layouts, pinned: Sequence[Feeds] = ()) -> list[Feeds]:
    """Each sample's results, from a run whose whole batch is that sample."""
    alone = []
    for number in range(SAMPLE_COUNT):
        feeds = samples.feeds([number] * samples.batch, layouts)
        if pinned:
            feeds |= pinned_feeds([pinned[number]] * samples.batch, layouts, for_original=True)
        results = original.run(feeds)
        for name in results.keys() & layouts.keys():
            if not layouts[name].added and results[name].shape[layouts[name].axis] % samples.batch == 0:
                results[name] = layouts[name].split(results[name], samples.batch)[number % samples.batch].copy()
        alone.append(results)
    return alone


def _agrees(got: Array, number: int, alone: list[Array], tolerance: float) -> bool:
    want = alone[number]
    if all_same([got, want]):
        return True
    if got.dtype.kind != "f" or got.shape != want.shape:
        return False
    finite = np.isfinite(want)
    if not all_same([got[~finite], want[~finite]]):
        return False
    wanted = want[finite].astype(np.float64)
    error = np.abs(got[finite] - wanted)
    scale = np.abs(wanted) + np.abs(wanted).mean()
    if not (error <= tolerance * scale).all():
        return False
    if (error <= _ROUNDING_SHARE_OF_TOLERANCE * tolerance * scale).all():
        return True
    distances = [np.abs(other[finite] - wanted).mean() for other in alone if other.shape == want.shape]
    return all(error.mean() <= _SHARE_OF_DISTANCE * distance for distance in distances if distance > 0)


def tensors_to_pin(model: onnx.ModelProto, trace: Trace, layouts: Layouts) -> list[str]:
    names = dict.fromkeys(name for node in model.graph.node if jumps(node) for name in node.input if name in layouts)
    pins, elements = [], 0
    for name in reversed(names):
        elements += prod(trace.shapes[name])
        if elements <= _MOST_PINNED_ELEMENTS:
            pins.append(name)
    return pins


def cut_at_pins(model: onnx.ModelProto, values: Feeds) -> None:
    """Makes each pinned tensor an output, and gives the operators that jump a new input in its place."""
    for node in filter(jumps, model.graph.node):
        for index, name in enumerate(node.input):
            if name in values:
                node.input[index] = _stand_in(name)
    outputs = {value.name for value in model.graph.output}
    for name, array in values.items():
        model.graph.input.append(declared(_stand_in(name), array.dtype))
        if name not in outputs:
            model.graph.output.add(name=name)


def pinned_feeds(values: Sequence[Feeds], layouts: Layouts, *, for_original: bool) -> Feeds:
    """The new inputs for a batch, from the pinned values of each of its samples."""
    return {
        _stand_in(name): first
        if for_original and layouts[name].added
        else layouts[name].join([v[name] for v in values])
        for name, first in values[0].items()
    }


def jumps(node: onnx.NodeProto) -> bool:
    if node.op_type == "Cast":
        return any(attribute.name == "to" and attribute.i not in _FLOATS for attribute in node.attribute)
    return node.op_type in _ORDERING | _ROUNDING or is_custom(node)  # a layer may well pick the best of something


def _stand_in(name: str) -> str:
    return f"{name}::pinned"
