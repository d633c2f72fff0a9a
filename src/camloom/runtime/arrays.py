"""Borrowing other libraries' arrays, and making new ones of the same kind on the same device and stream.

Kernels on both devices take an address and strides, so no input is copied to suit them.
"""

import ctypes
import math
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from camloom.errors import ArgumentError, one_line

Library = Literal["numpy", "torch", "cupy"]
FLOATS = ("float32", "float16")
_DLPACK_HOST = (1, 3)  # kDLCPU and kDLCUDAHost
_DTYPE_NAMES: dict[Any, str] = {}


@dataclass(slots=True)
class Tensor:
    """A view of an array, which it keeps alive. Strides count elements."""

    native: Any
    library: Library
    gpu: int | None
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    stream: int | None = None  # named by the array's producer

    @property
    def itemsize(self) -> int:
        return self.native.itemsize

    @property
    def contiguous(self) -> bool:
        return self.native.is_contiguous() if self.library == "torch" else self.native.flags.c_contiguous

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def is_packed(self, order: Sequence[int]) -> bool:
        """Whether these axes, slowest first, follow each other in memory without a gap."""
        step = 1
        for axis in reversed(order):
            if self.shape[axis] > 1 and self.strides[axis] != step:
                return False
            step *= self.shape[axis]
        return True

    def packed_order(self) -> tuple[int, ...] | None:
        """The order in which all axes are packed, if there is one."""
        order = tuple(range(len(self.shape)))
        if not self.size or self.is_packed(order):
            return order
        order = tuple(sorted(order, key=lambda axis: -self.strides[axis]))
        return order if self.is_packed(order) else None

    def overlaps(self, other: "Tensor") -> bool:
        (start, end), (other_start, other_end) = self._extent(), other._extent()
        return bool(self.size and other.size) and start < other_end and other_start < end

    def _extent(self) -> tuple[int, int]:
        spans = [(size - 1) * stride * self.itemsize for size, stride in zip(self.shape, self.strides, strict=True)]
        before, after = sum(span for span in spans if span < 0), sum(span for span in spans if span > 0)
        return self.address + before, self.address + after + self.itemsize

    @property
    def device(self) -> str:
        return "cpu" if self.gpu is None else f"cuda:{self.gpu}"

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


def borrow(name: str, array: Any, dtypes: Collection[str] | None = None, axes: str | None = None) -> Tensor:
    """View `array`, checking its dtype, and its rank against `axes` (such as "B,N,4")."""
    tensor = _view(name, array)
    if dtypes is not None and tensor.dtype not in dtypes:
        raise ArgumentError(f"{name} is {tensor}; it must be {' or '.join(dtypes)}")
    if axes is not None:
        sizes = axes.split(",")
        if len(sizes) != len(tensor.shape) or any(
            size.isdigit() and int(size) != actual for size, actual in zip(sizes, tensor.shape, strict=True)
        ):
            raise ArgumentError(f"{name} is {tensor}; its shape must be [{axes}]")
    return tensor


def _view(name: str, array: Any) -> Tensor:
    if isinstance(array, np.ndarray):
        if not (array.flags.aligned and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="))
        return _strided(array, "numpy", None, array.ctypes.data)
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and isinstance(array, torch.Tensor):
        return _from_torch(name, array, torch)
    if cupy and isinstance(array, cupy.ndarray):
        return _strided(array, "cupy", array.data.device_id, array.data.ptr)
    return _foreign(name, array)


def _from_torch(name: str, array: Any, torch: Any) -> Tensor:
    if not (array.is_cuda or array.is_cpu) or array.layout != torch.strided:
        raise ArgumentError(f"{name} is a {array.layout} tensor on {array.device}; it must be dense, on cpu or cuda")
    try:
        array = array.resolve_neg() if array.is_neg() else array
        gpu = array.get_device() if array.is_cuda else None
        return Tensor(array, "torch", gpu, array.data_ptr(), tuple(array.shape), array.stride(), _name(array.dtype))
    except RuntimeError as error:  # nested tensors, and those inside vmap
        raise ArgumentError(f"{name} is a tensor without plain memory: {one_line(error, 120)}") from error


def _foreign(name: str, array: Any) -> Tensor:
    """Anything else is seen through NumPy or CuPy, without a copy."""
    try:
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _from_cuda_interface(array, interface)
        if hasattr(array, "__dlpack__"):
            if array.__dlpack_device__()[0] in _DLPACK_HOST:
                return _view(name, np.from_dlpack(array))
            import cupy

            return _view(name, cupy.from_dlpack(array))
        if hasattr(array, "__array_interface__"):
            return _view(name, np.asarray(array))
    except (BufferError, ImportError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"{name} is a {type(array).__name__} that cannot be viewed: {one_line(error)}") from error
    raise ArgumentError(
        f"{name} is a {type(array).__name__}; it must be a NumPy, PyTorch or CuPy array, "
        "or offer DLPack or the CUDA array interface"
    )


def _from_cuda_interface(owner: Any, interface: dict[str, Any]) -> Tensor:
    # `cupy.asarray` would wait on the host for the producer's stream. Working on that stream needs no wait.
    import cupy

    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(interface["data"][0], 0, owner), 0)
    view = cupy.ndarray(tuple(interface["shape"]), interface["typestr"], memory, interface.get("strides"))
    tensor = _strided(view, "cupy", max(memory.device_id, 0), memory.ptr)
    tensor.stream = interface.get("stream")
    return tensor


def _strided(array: Any, library: Library, gpu: int | None, address: int) -> Tensor:
    itemsize = array.itemsize or 1
    strides = tuple([stride // itemsize for stride in array.strides])
    return Tensor(array, library, gpu, address, array.shape, strides, _name(array.dtype))


@lru_cache(maxsize=256)
def _packed_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _name(dtype: Any) -> str:
    name = _DTYPE_NAMES.get(dtype)  # NumPy takes microseconds to print a dtype
    if name is None:
        name = str(dtype).removeprefix("torch.")
        if getattr(dtype, "kind", "f") in "biuf":
            _DTYPE_NAMES[dtype] = name
    return name


class Place:
    """Where one call works: the library, device and stream of its first array."""

    __slots__ = ("_foreign_stream", "gpu", "library", "stream")

    def __init__(self, first: Tensor, stream: Any = None) -> None:
        self.library, self.gpu = first.library, first.gpu
        self.stream = self._current_stream()
        named = first.stream if stream is None else _stream_handle(stream)
        if named is not None and self.gpu is None:
            raise ArgumentError("stream was given, but the arrays are on the cpu; leave it out")
        self._foreign_stream = named is not None and named != self.stream
        if named is not None:
            self.stream = named

    def _current_stream(self) -> int:
        if self.gpu is None:
            return 0
        if self.library == "torch":
            torch = sys.modules["torch"]
            raw = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # the public way builds an object each time
            return raw(self.gpu) if raw else torch.cuda.current_stream(self.gpu).cuda_stream
        return sys.modules["cupy"].cuda.get_current_stream(self.gpu).ptr

    def borrow(self, name: str, array: Any, dtypes: Collection[str] | None = None, axes: str | None = None) -> Tensor:
        """View a further array, which must be on the same device."""
        tensor = borrow(name, array, dtypes, axes)
        if tensor.gpu != self.gpu:
            here = "cpu" if self.gpu is None else f"cuda:{self.gpu}"
            raise ArgumentError(f"{name} is on {tensor.device}; it must be on {here}, like the first array")
        return tensor

    def empty(self, shape: Sequence[int], dtype: str, order: Sequence[int] = ()) -> Tensor:
        """A new array, packed in `order`, from the caller's own allocator so that its graph capture sees it."""
        if self.library == "numpy" and not order and (array := np.empty(shape, dtype)).size:
            # This is much of a small call's time, and `array.ctypes` is slow.
            address = ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
            return Tensor(array, "numpy", None, address, array.shape, _packed_strides(array.shape), _name(array.dtype))
        if list(order) != sorted(order):
            packed = self.empty([shape[axis] for axis in order], dtype).native
            axes = [order.index(axis) for axis in range(len(order))]
            return _view("", packed.permute(axes) if self.library == "torch" else packed.transpose(axes))
        with self.current():
            if self.library == "torch":
                torch = sys.modules["torch"]
                device = "cpu" if self.gpu is None else self.gpu
                return _view("", torch.empty(shape, dtype=getattr(torch, dtype), device=device))
            return _view("", sys.modules[self.library].empty(shape, dtype))

    def convert(self, tensor: Tensor, dtype: DTypeLike | None = None) -> Tensor:
        """`tensor` if it is contiguous and of this dtype, else such a copy."""
        name = tensor.dtype if dtype is None else str(dtype)
        if tensor.contiguous and name == tensor.dtype:
            return tensor
        with self.current(tensor.library):
            if tensor.library == "torch":
                return _view("", tensor.native.detach().to(getattr(sys.modules["torch"], name)).contiguous())
            return _view("", tensor.native.astype(name, order="C"))

    def current(self, library: Library | None = None) -> AbstractContextManager[Any]:
        """Make this place current in a library. Their allocators tie memory to the current stream."""
        library = library or self.library
        if self.gpu is None or (library == "torch" == self.library and not self._foreign_stream):
            return nullcontext()
        if library == "torch":
            cuda = sys.modules["torch"].cuda
            legacy = self.stream in (0, 1)
            return cuda.stream(cuda.default_stream(self.gpu) if legacy else cuda.ExternalStream(self.stream, self.gpu))
        if library == self.library and not self._foreign_stream:
            return sys.modules["cupy"].cuda.Device(self.gpu)
        return cupy_stream(self.gpu, self.stream)


@dataclass(frozen=True)
class _Handle:
    stream: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.stream


@contextmanager
def cupy_stream(gpu: int, stream: int) -> Iterator[None]:
    """Make a device and a raw stream handle current in CuPy."""
    import cupy

    with cupy.cuda.Device(gpu), cupy.cuda.Stream.from_external(_Handle(stream)):
        yield


def _stream_handle(stream: Any) -> int:
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) and hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    if not isinstance(handle, int) or handle < 0:
        raise ArgumentError(f"stream is {stream!r}; it must be a PyTorch or CuPy stream, or a cudaStream_t as an int")
    return handle
