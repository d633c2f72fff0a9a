"""Made-up inputs that the original model accepts."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from camloom.graph.dynamic.layout import Array, Layouts, Shape
from camloom.graph.runtime import CpuSession, Feeds, RunFailure
from camloom.graph.signature import TensorSpec, exported_batch, inputs_of
from camloom.graph.walk import tensors_in

# A network answers all plain noise much alike, so the samples differ in brightness and contrast as well.
_FLOAT_RANGES = ((0.0, 32.0), (0.0, 1.0), (-2.0, 2.0))
_BYTE_RANGES = ((96, 255), (0, 255), (0, 96))
SAMPLE_COUNT = len(_FLOAT_RANGES)
_SHARED_SAMPLE = 1
_PATCHES_PER_AXIS = 8

# For free heights and widths. Most networks need multiples of their stride, and some a square.
_FREE_SIZES = ((64, 96), (128, 128), (224, 224), (256, 256), (416, 416), (640, 640), (32, 32), (16, 16), (3, 3))
# An integer input may be an index, and is kept off 0 as it may be a divisor.
_LARGEST_INTEGERS = (100, 2, 1)
_LARGEST_GUESSED_BATCH = 256
_MOST_GUESSES = 8
_MOST_GUESSED_ELEMENTS = 2**26


@dataclass(frozen=True)
class Samples:
    """A batch size and other sizes at which the original model runs, and inputs of those sizes."""

    specs: tuple[TensorSpec, ...]
    batch: int
    free_sizes: tuple[int, int] = _FREE_SIZES[0]
    largest_integer: int = _LARGEST_INTEGERS[0]

    def shape(self, spec: TensorSpec) -> Shape:
        free = [
            _symbol(each, axis) for each in self.specs for axis in range(1, len(each.shape)) if not each.shape[axis]
        ]
        sizes = dict(zip(dict.fromkeys(free), itertools.cycle(self.free_sizes)))
        sizes.update((_symbol(each, 0), self.batch) for each in self.specs if each.shape)
        return tuple(size or sizes[_symbol(spec, axis)] for axis, size in enumerate(spec.shape))

    def whole(self) -> Feeds:
        """Inputs for the original model, made without knowing which of them hold a batch."""
        return {spec.name: self._values(spec, self.shape(spec), _SHARED_SAMPLE) for spec in self.specs}

    def feeds(self, order: Sequence[int], layouts: Layouts) -> Feeds:
        """A batch of the numbered samples. An input with no batch axis is the same whatever the order."""
        feeds = {}
        for spec in self.specs:
            shape = self.shape(spec)
            if layout := layouts.get(spec.name):
                shape = tuple(1 if axis == layout.axis else size for axis, size in enumerate(shape))
                made = {number: self._values(spec, shape, number) for number in set(order)}
                feeds[spec.name] = layout.join([made[number] for number in order])
            else:
                feeds[spec.name] = self._values(spec, shape, _SHARED_SAMPLE)
        return feeds

    def resized(self) -> Iterator["Samples"]:
        """The same at the next few other heights and widths, if the model leaves any free."""
        if any(None in spec.shape[1:] for spec in self.specs):
            larger = [sizes for sizes in _FREE_SIZES if sizes > self.free_sizes]
            yield from (replace(self, free_sizes=sizes) for sizes in larger[:2])

    def _values(self, spec: TensorSpec, shape: Shape, number: int) -> Array:
        random = np.random.default_rng([self.specs.index(spec), number])
        unit = random.random(shape, dtype=np.float32)
        if len(shape) >= 3:
            patches = random.random([min(size, _PATCHES_PER_AXIS) for size in shape], dtype=np.float32)
            for axis, size in enumerate(shape):
                patches = patches.take(np.arange(size) * patches.shape[axis] // size, axis)
            unit = 0.75 * patches + 0.25 * unit
        if spec.dtype.kind == "b":
            return np.asarray(unit > 0.5)
        low, high = _FLOAT_RANGES[number]
        if spec.dtype.kind in "iu":
            low, high = _BYTE_RANGES[number] if spec.dtype == np.uint8 else (1, self.largest_integer + 0.99)
        return np.asarray(low + unit * (high - low)).astype(spec.dtype)


def find_samples(model: onnx.ModelProto, session: CpuSession) -> Samples:
    """The first sizes that the model runs at. `model` still has its declared outputs, which hint at a baked batch."""
    specs = tuple(inputs_of(model))
    fixed = exported_batch(model)
    all_sizes = _FREE_SIZES if any(None in spec.shape[1:] for spec in specs) else _FREE_SIZES[:1]
    has_integers = any(spec.dtype.kind in "iu" and spec.dtype != np.uint8 for spec in specs)
    failures = []
    for sizes, largest in itertools.product(all_sizes, _LARGEST_INTEGERS if has_integers else _LARGEST_INTEGERS[:1]):
        running = []
        for batch in [fixed] if fixed else _batch_guesses(model):
            samples = Samples(specs, batch, sizes, largest)
            if not fixed and batch > 1 and sum(np.prod(samples.shape(spec)) for spec in specs) > _MOST_GUESSED_ELEMENTS:
                continue
            if fixed and len(all_sizes) == 1 and not has_integers:
                return samples
            try:
                outputs = session.run(samples.whole())
            except RunFailure as failure:
                failures.append(failure)
                continue
            # Reshape to [4, -1] also runs at batch 1, but it was not exported there.
            if fixed or all(_fits(value, outputs[value.name], batch) for value in model.graph.output):
                return samples
            running.append(samples)
        if running:
            return running[0]
    raise failures[0]


def _symbol(spec: TensorSpec, axis: int) -> str:
    return spec.dim_names[axis].strip("?") or f"{spec.name}[{axis}]"


def _batch_guesses(model: onnx.ModelProto) -> Iterator[int]:
    """Batch sizes that may be baked in behind a symbolic input: leading sizes, the commonest first."""
    yield 1
    leading: Counter[int] = Counter()
    for value in [*model.graph.output, *model.graph.value_info]:
        leading.update(dim.dim_value for dim in value.type.tensor_type.shape.dim[:1])
    for tensor in tensors_in(model.graph):
        if tensor.data_type == onnx.TensorProto.INT64 and len(tensor.dims) <= 1:
            leading.update(onnx.numpy_helper.to_array(tensor).ravel()[:2].tolist())
        elif 1 in tensor.dims[1:2] or len(tensor.dims) in (2, 3):
            leading.update(tensor.dims[:2])
    guesses = [size for size, _ in leading.most_common() if 1 < size <= _LARGEST_GUESSED_BATCH]
    yield from dict.fromkeys([*guesses[:_MOST_GUESSES], 2, 4, 8])


def _fits(declared: onnx.ValueInfoProto, output: Array, batch: int) -> bool:
    shape = np.shape(output)
    sizes = [dim.dim_value for dim in declared.type.tensor_type.shape.dim]
    if len(sizes) == len(shape) and any(0 < size != real for size, real in zip(sizes[1:], shape[1:], strict=True)):
        return False
    return batch in shape[:1] or (batch == 1 and 1 in shape)
