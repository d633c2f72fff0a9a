"""What one run of the original model shows: the shape of every tensor, and values on request."""

from collections.abc import Sequence
from math import prod

import onnx

from camloom.graph.dynamic.layout import Array, Shape
from camloom.graph.dynamic.samples import Samples
from camloom.graph.opsets import opset_of
from camloom.graph.runtime import CpuSession, Feeds
from camloom.graph.walk import SHAPE_ONLY, part_of, reads_of, writes_of

_NOT_TENSORS = ("SplitToSequence", "SequenceConstruct", "SequenceEmpty", "SequenceInsert", "SequenceErase", "Optional")
_MOST_CACHED_ELEMENTS = 2**25


class Trace:
    """Shapes come from a run rather than from inference, which stops at the first computed Reshape."""

    def __init__(self, model: onnx.ModelProto, samples: Samples, main_input: str) -> None:
        self.model = model
        self.samples = samples
        self.batch = samples.batch
        self.main_input = main_input
        self.nodes = list(model.graph.node)
        self.opset = opset_of(model)
        self._weights = {tensor.name: tensor for tensor in model.graph.initializer}
        self._feeds = samples.whole()
        self._recent: Feeds = {}
        self.names = {*self._weights, *self._feeds, *(name for node in self.nodes for name in node.output)}
        self.sizes_are_free = self._has_free_sizes()
        self.from_shapes: set[str] = set()
        self._changing = set(self._feeds)
        self._settled = self._run(self._sort_tensors())

    def is_constant(self, name: str) -> bool:
        """Whether the original model gives this tensor the same value in every run."""
        return name not in self._changing

    def value(self, name: str, upcoming: Sequence[str] = ()) -> Array:
        """The tensor in the traced run. An activation costs another run, which fetches some upcoming ones too."""
        if name in self._weights:
            return onnx.numpy_helper.to_array(self._weights[name])
        for known in (self._feeds, self._settled, self._recent):
            if name in known:
                return known[name]
        wanted, elements = [name], 0
        for other in upcoming:
            elements += prod(self.shapes.get(other, ()))
            if elements <= _MOST_CACHED_ELEMENTS and other in self._changing and other not in self._feeds:
                wanted.append(other)
        self._recent = CpuSession(part_of(self.model, wanted), optimize=False).run(self._feeds)
        return self._recent[name]

    def _has_free_sizes(self) -> bool:
        """Whether any size but the batch can change: a symbolic one, or one that an input's value may set."""
        main = next(spec for spec in self.samples.specs if spec.name == self.main_input)
        return any(
            None in spec.shape[1:]
            or (spec.shape[:1] == (None,) and spec.dim_names[0] != main.dim_names[0])
            or (spec.dtype == "int64" and len(spec.shape) <= 1)
            for spec in self.samples.specs
        )

    def _sort_tensors(self) -> list[str]:
        """Marks what depends on inputs and on shapes. Returns the tensors made without the inputs' values."""
        from_data = set(self._feeds)
        wanted = [value.name for value in self.model.graph.output]
        for node in self.nodes:
            reads, writes = reads_of(node), writes_of(node)
            measures = node.op_type in SHAPE_ONLY
            if self._changing.intersection(reads) and (self.sizes_are_free or not measures):
                self._changing.update(writes)
            if from_data.intersection(reads) and not measures:
                from_data.update(writes)
                wanted += reads
            elif measures or self.from_shapes.intersection(reads):
                self.from_shapes.update(writes)
                wanted += writes if measures else []
        return [name for name in wanted if name not in from_data and name not in self._weights]

    def _run(self, settled: list[str]) -> Feeds:
        nodes = list(self.nodes)
        measured = {}
        for node in self.nodes:
            for name in writes_of(node) if node.op_type not in _NOT_TENSORS else ():
                measured[name] = f"{name}::traced shape"
                nodes.append(onnx.helper.make_node("Shape", [name], [measured[name]]))
        self.shapes: dict[str, Shape] = {name: tuple(tensor.dims) for name, tensor in self._weights.items()}
        self.shapes.update((sparse.values.name, tuple(sparse.dims)) for sparse in self.model.graph.sparse_initializer)
        self.shapes.update((name, array.shape) for name, array in self._feeds.items())
        if not measured:
            return {}
        results = CpuSession(part_of(self.model, [*measured.values(), *settled], nodes), optimize=False).run(
            self._feeds
        )
        self.shapes.update((name, tuple(results.pop(key).tolist())) for name, key in measured.items())
        return results
