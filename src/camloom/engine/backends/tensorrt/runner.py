"""One loaded plan and its execution context."""

import math
from collections.abc import Sequence
from typing import Any

from camloom.engine.backends.tensorrt.gpu import Gpu
from camloom.engine.backends.tensorrt.library import Library
from camloom.errors import ArgumentError, ModelError
from camloom.runtime.arrays import borrow

_REBUILD = "a plan fits only the TensorRT version, GPU and plugins that built it, so build it again from its ONNX file"


class PlanRunner:
    """Maps a list of arrays to a list of new ones. The caller makes the device current, and calls one at a time."""

    def __init__(self, library: Library, gpu: Gpu, plan: bytes, subject: str = "the plan") -> None:
        # Attributes die in this order, and each of these needs the next.
        self._context: Any = None
        self._engine: Any = None
        self._runtime = library.start(library.trt.Runtime)
        self._allocators: dict[str, Any] = {}
        self._library, self._gpu, self.plan = library, gpu, plan
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise library.failure(f"cannot load {subject}", _REBUILD)
        trt, names = library.trt, [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        for name in names:
            on_device = engine.get_tensor_location(name) == trt.TensorLocation.DEVICE
            if not on_device or engine.get_tensor_format(name) != trt.TensorFormat.LINEAR:
                how = "in a vectorised layout" if on_device else "on the host"
                raise ModelError(f'{subject} keeps "{name}" {how}; build it with linear inputs and outputs on the GPU')
        self.inputs = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.outputs = [name for name in names if name not in self.inputs]
        self.dtypes = {name: library.dtype(engine.get_tensor_dtype(name)) for name in names}
        self._context = engine.create_execution_context()
        if self._context is None:
            raise library.failure(f"cannot prepare {subject}", "use a smaller batch")
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._nothing = gpu.empty((1,), "uint8")  # TensorRT takes no null address, even for an empty tensor

    def arrange(self, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        """Take and give arrays in this order, which a plan need not keep."""
        if (set(inputs), set(outputs)) != (set(self.inputs), set(self.outputs)):
            raise ModelError(
                f"the plan maps {self.inputs} to {self.outputs}, but the model {list(inputs)} to {list(outputs)}; "
                "give each input and output its own name"
            )
        self.inputs, self.outputs = list(inputs), list(outputs)

    def profile(self, name: str) -> list[tuple[int, ...]]:
        """An input's min, opt and max shape."""
        shape = tuple(self._engine.get_tensor_shape(name))
        return list(map(tuple, self._engine.get_tensor_profile_shape(name, 0))) if -1 in shape else [shape] * 3

    def output_shapes(self, shapes: Sequence[tuple[int, ...]]) -> list[tuple[int, ...]]:
        """Set the inputs' shapes. A size that depends on the data is -1."""
        for name, shape in zip(self.inputs, shapes, strict=True):
            if self._shapes.pop(name, None) != shape and not self._context.set_input_shape(name, shape):
                low, _, high = self.profile(name)
                raise ArgumentError(
                    f'"{name}" is {list(shape)}, but the plan takes {list(low)} to {list(high)}; build a wider one'
                )
            self._shapes[name] = shape
        try:
            return [tuple(self._context.get_tensor_shape(name)) for name in self.outputs]
        except ValueError:  # its way to say no is a shape of length -1
            raise self._library.failure(f"cannot take inputs of {list(shapes)}", "check the model's batch") from None

    def __call__(self, arrays: list[Any]) -> list[Any]:
        gpu, context = self._gpu, self._context
        self._library.forget()
        held = {name: gpu.placed(x, self.dtypes[name]) for name, x in zip(self.inputs, arrays, strict=True)}
        for name, shape in zip(self.outputs, self.output_shapes([x.shape for x in held.values()]), strict=True):
            if -1 not in shape:
                held[name] = gpu.empty(shape, self.dtypes[name])
            elif name not in self._allocators:
                self._allocators[name] = _allocator(self._library, gpu)
                context.set_output_allocator(name, self._allocators[name])
        bound = [context.set_tensor_address(name, _address(x if x.size else self._nothing)) for name, x in held.items()]
        gpu.follow_caller()
        try:
            queued = all(bound) and context.execute_async_v3(gpu.stream)
        finally:
            gpu.lead_caller()
        if not queued:
            shapes = ", ".join(str(list(x.shape)) for x in arrays)
            raise self._library.failure(f"failed on inputs of {shapes}", "use the torch back end")
        return [held[x] if x in held else self._allocators[x].take(self.dtypes[x]) for x in self.outputs]

    def close(self) -> None:
        self._gpu.finish()
        self._context = None
        self._engine = None
        self._runtime = self._nothing = None
        self._allocators.clear()


def _address(array: Any) -> int:
    return borrow("array", array).address


def _allocator(library: Library, gpu: Gpu) -> Any:
    """For an output whose size only the run shows. TensorRT asks for its memory in the middle of that."""
    trt = library.trt

    class Allocator(trt.IOutputAllocator):  # type: ignore[misc, name-defined]
        def __init__(self) -> None:
            trt.IOutputAllocator.__init__(self)
            self._memory: Any = None
            self._shape: tuple[int, ...] = ()

        def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
            with library.callback():
                self._memory = gpu.empty((max(size, 1),), "uint8")
                gpu.follow_caller()  # another thread may have freed this block since the run began
                return _address(self._memory)

        def reallocate_output_async(self, name: str, memory: int, size: int, alignment: int, stream: int) -> int:
            return self.reallocate_output(name, memory, size, alignment)

        def notify_shape(self, name: str, shape: Any) -> None:
            self._shape = tuple(shape)

        def take(self, dtype: Any) -> Any:
            memory, self._memory = self._memory, None
            if not (count := math.prod(self._shape)):
                return gpu.empty(self._shape, dtype)
            return memory[: count * dtype.itemsize].view(dtype).reshape(self._shape)

    return Allocator()
