"""A layer with its attributes settled: what it gives, and running it on either device."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from camloom.errors import LayerError, quoted
from camloom.layers.sizes import Shape, Size
from camloom.runtime.arrays import Place, Tensor, borrow, cupy_stream
from camloom.runtime.transport import deliver


class Spec(NamedTuple):
    shape: tuple[Any, ...]
    dtype: np.dtype[Any]


@dataclass(frozen=True, eq=False)
class Call:
    """`tensors` are always the inputs and then the weights, in the order of the ONNX node's inputs."""

    layer: Any  # a Layer
    attributes: Mapping[str, Any]

    def dtypes(self, first: Any) -> list[np.dtype[Any]]:
        return [np.dtype(first) if dtype is None else dtype for dtype in self.layer.outputs.values()]

    def shapes(self, shapes: Sequence[Shape]) -> list[Shape]:
        """The results' shapes, by the shape rule. Sizes may be integers or `Size`s."""
        rule, count = self.layer.shape_rule, len(self.layer.outputs)
        if rule is None:
            return [tuple(shapes[0])] * count
        given = rule([tuple(shape) for shape in shapes], self.attributes)
        results = [given] if count == 1 else given
        if not (isinstance(results, list | tuple) and len(results) == count and all(map(_is_shape, results))):
            wanted = "a tuple of sizes" if count == 1 else f"{count} tuples of sizes"
            raise LayerError(f"{rule.subject} gives {quoted(given)}; it must give {wanted}, none of them negative")
        return [tuple(size if isinstance(size, Size) else int(size) for size in shape) for shape in results]

    def specs(self, tensors: Sequence[Any]) -> list[Spec]:
        return list(map(Spec, self.shapes([tensor.shape for tensor in tensors]), self.dtypes(tensors[0].dtype)))

    def run(self, arrays: Sequence[Any], stream: Any = None) -> list[Any]:
        """New arrays of the first one's library and device. With no cuda version, a GPU's data visits the host."""
        tensors = [borrowed(name, array) for name, array in zip(self.layer.parameters.tensors, arrays, strict=True)]
        place = Place(tensors[0], stream)
        if place.gpu is None or self.layer.cuda is None:
            with place.current():
                results = self.on_host([np.asarray(deliver(x, "numpy", None), order="C") for x in tensors])
                return [deliver(borrow("result", result), place.library, place.gpu) for result in results]
        with place.current():
            moved = [x if x.gpu == place.gpu else borrow("", deliver(x, place.library, place.gpu)) for x in tensors]
        inputs = [place.convert(tensor) for tensor in moved]
        outputs = [place.empty(shape, dtype.name) for shape, dtype in self.specs(inputs)]
        with _allocating_like(place):
            self.on_gpu(list(map(_as_cupy, inputs)), list(map(_as_cupy, outputs)), place.gpu, place.stream)
        return [tensor.native for tensor in outputs]

    def on_host(self, arrays: Sequence[Any], version: Any = None, outputs: Sequence[Any] | None = None) -> list[Any]:
        """Run a version on contiguous NumPy arrays: by default the cpu one, or else the reference."""
        function = version or self.layer.cpu or self.layer.reference
        if not any(array.dtype == np.float16 for array in arrays):
            return self._on_host(function, arrays, outputs)
        if not function.lacks_float16:
            try:
                return self._on_host(function, arrays, outputs)
            except LayerError as error:
                if error.__cause__ is None:  # it ran, and its result is wrong
                    raise
        # Numba and most C code have no float16.
        results = self._on_host(function, [x.astype(np.float32) if x.dtype == np.float16 else x for x in arrays], None)
        function.lacks_float16 = True
        return [x.astype(dtype) for x, dtype in zip(results, self.dtypes(arrays[0].dtype), strict=True)]

    def _on_host(self, function: Any, arrays: Sequence[Any], outputs: Sequence[Any] | None) -> list[Any]:
        specs = self.specs(arrays)
        if "out" in function.wants:
            outputs = outputs or [np.empty(*spec) for spec in specs]
            function(arrays, {**self.attributes, "out": self.layer.packed(outputs)})
            return list(outputs)
        results = self._unpacked(function.subject, function(arrays, self.attributes), specs, np.asarray)
        # A result that is a view of an input would change when the caller reuses that.
        shared = [any(np.may_share_memory(result, array) for array in arrays) for result in results]
        return [x.astype(spec.dtype, "C", copy=copy) for x, spec, copy in zip(results, specs, shared, strict=True)]

    def on_gpu(self, inputs: Sequence[Any], outputs: Sequence[Any], gpu: int, stream: int) -> None:
        """Queue the cuda version on a stream. All arrays are CuPy's, contiguous, and of the rule's shapes."""
        import cupy

        function = self.layer.cuda
        with cupy_stream(gpu, stream):
            given = function(inputs, {**self.attributes, "out": self.layer.packed(outputs), "stream": stream})
            if "out" not in function.wants:
                specs = [Spec(output.shape, output.dtype) for output in outputs]
                results = self._unpacked(function.subject, given, specs, cupy.asarray)
                for output, result in zip(outputs, results, strict=True):
                    output[...] = result

    def _unpacked(self, subject: str, given: Any, specs: Sequence[Spec], as_array: Any) -> list[Any]:
        """What a version returned, as one array for each result, once it is known to follow the shape rule."""
        names = list(self.layer.outputs)
        if len(names) == 1 and not isinstance(given, Mapping | tuple):
            results = [given]
        elif isinstance(given, list | tuple):
            results = list(given)
        else:
            results = [given.get(name) if isinstance(given, Mapping) else getattr(given, name, None) for name in names]
        if len(results) != len(names) or not all(hasattr(result, "shape") for result in results):
            wanted = "one array, or ask for out and fill that" if len(names) == 1 else f"the arrays {', '.join(names)}"
            raise LayerError(f"{subject} returns {quoted(given)}; it must return {wanted}")
        results = list(map(as_array, results))
        for name, result, (shape, dtype) in zip(names, results, specs, strict=True):
            gives = f"{subject} gives {result.dtype}{list(result.shape)}{f' as {name}' if len(names) > 1 else ''}"
            if result.shape != shape:
                rule = "its shape rule says" if self.layer.shape_rule else "with no shape= rule it must keep the shape"
                raise LayerError(f"{gives}, but {rule} {list(shape)}")
            if not _fits(result, dtype):
                raise LayerError(f"{gives}, where {dtype} is needed; declare its type with dtype= or outputs=")
        return results


def _fits(result: Any, dtype: np.dtype[Any]) -> bool:
    """Floats may be rounded. Integers must keep their values, which on a GPU cannot be looked at."""
    if result.dtype.kind not in "biu":
        return result.dtype.kind == dtype.kind
    if np.can_cast(result.dtype, dtype) or not isinstance(result, np.ndarray):
        return True
    with np.errstate(all="ignore"):
        return bool((result.astype(dtype) == result).all())


def _is_shape(shape: Any) -> bool:
    return isinstance(shape, list | tuple) and all(
        isinstance(size, Size) or (isinstance(size, Integral) and int(size) >= 0) for size in shape
    )


def borrowed(name: str, array: Any) -> Tensor:
    if isinstance(array, int | float | list | tuple | np.generic):
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
    return borrow(name, array)


def _as_cupy(tensor: Tensor) -> Any:
    """Not through DLPack, whose hand-over between streams a CUDA graph cannot hold."""
    import cupy

    if tensor.library == "cupy":
        return tensor.native
    memory = cupy.cuda.UnownedMemory(tensor.address, tensor.size * tensor.itemsize, tensor.native, tensor.gpu)
    return cupy.ndarray(tensor.shape, tensor.dtype, cupy.cuda.MemoryPointer(memory, 0))


@contextmanager
def _allocating_like(place: Place) -> Iterator[None]:
    """A version's temporary arrays come from PyTorch if the caller's do, so that its CUDA graph keeps them."""
    import cupy

    with ExitStack() as stack:
        if place.library == "torch":
            stack.enter_context(place.current())
            stack.enter_context(cupy.cuda.using_allocator(lambda size: _as_cupy(place.empty((size,), "uint8")).data))
        yield
