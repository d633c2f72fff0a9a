"""Makes a tape of a compiled model while a CUDA graph captures it.

The graph says which kernels were launched, and with what. Triton's are kept as machine code. Those that PyTorch's
operators launched belong to cuDNN, cuBLAS and the like, so the operator is kept in their place.
"""

import ctypes
import gc
import math
import struct
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec
import torch
from cupy.cuda import runtime
from torch.utils._python_dispatch import TorchDispatchMode
from triton.compiler import CompiledKernel

from camloom.engine.backends.torch.fusion.operators import PLAIN
from camloom.engine.backends.torch.tape.format import (
    FIRST_INPUT,
    SCRATCH,
    WEIGHTS,
    Bucket,
    Cubin,
    KernelLaunch,
    LibraryCall,
    Tape,
    View,
)
from camloom.engine.backends.torch.tape.player import flattened

_ALIGNMENT = 512


class Untapeable(Exception):
    pass


class _NodeParameters(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", ctypes.c_void_p),
        ("sizes", ctypes.c_uint * 7),
        ("arguments", ctypes.POINTER(ctypes.c_void_p)),
        ("unused", ctypes.c_void_p * 3),
    )


@dataclass
class _Allocation:
    """A library call's result. It lives from one count of the graph's nodes to another."""

    region: int
    start: int
    size: int
    born: int
    freed: float = math.inf


class Recorder(TorchDispatchMode):
    """For one model, whose captures all use one memory pool."""

    def __init__(self, inputs: Sequence[torch.Tensor], pool: tuple[int, int]) -> None:
        super().__init__()
        self._inputs, self._pool = [tensor.untyped_storage() for tensor in inputs], tuple(pool)
        self._graph = ctypes.c_void_p()  # while one is being captured
        self._calls: dict[int, tuple[int, LibraryCall]] = {}  # by the first of its nodes, with the one after its last
        self._allocations: list[_Allocation] = []
        self._offsets: list[dict[int, int]] = [
            {},
            {},
        ]  # of blocks in the weights and the scratch, by their addresses
        self._ends, self._weights = [0, 0], list[tuple[int, int]]()
        self._blocks: list[tuple[int, int, int]] = []
        self._kernels: dict[int, int] = {}
        self._cubins: list[Cubin] = []
        self._buckets: dict[int, Bucket] = {}

    def watching(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        """Inductor's function, ready to be recorded. Around Dynamo's, a dispatch mode would cause another trace."""

        def watched(*arguments: Any) -> Any:
            if not self._graph:
                return compiled(*arguments)
            with self:
                return compiled(*arguments)

        return watched

    def record(self, size: int, run: Callable[[], Sequence[torch.Tensor]]) -> list[torch.Tensor]:
        """Within a capture."""
        with self._capture():
            outputs = list(run())
            nodes, steps, at = self._nodes(), list[KernelLaunch | LibraryCall](), 0
            while at < len(nodes):
                at, step = self._calls.get(at) or (at + 1, self._launch(nodes[at], at))
                steps.append(step)
            self._buckets[size] = Bucket(steps, [self._view(output, at) for output in outputs])
        return outputs

    def tape(self) -> Tape:
        weights = bytearray(self._ends[WEIGHTS])
        for start, size in self._weights:
            target = ctypes.addressof(ctypes.c_char.from_buffer(weights, self._offsets[WEIGHTS][start]))
            runtime.memcpy(target, start, size, runtime.memcpyDeviceToHost)
        return Tape(self._cubins, bytes(weights), self._ends[SCRATCH], self._buckets)

    @contextmanager
    def _capture(self) -> Iterator[None]:
        stream, status = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream), ctypes.byref(ctypes.c_int())
        self._calls, self._allocations, self._blocks = {}, [], []
        _call("cuStreamGetCaptureInfo_v2", stream, status, None, ctypes.byref(self._graph), None, None)
        try:
            yield
        finally:
            self._graph = ctypes.c_void_p()

    def _count(self) -> int:
        _call("cuGraphGetNodes", self._graph, None, ctypes.byref(count := ctypes.c_size_t()))
        return count.value

    def _nodes(self) -> list[int]:
        nodes = (ctypes.c_void_p * (count := ctypes.c_size_t(self._count())).value)()
        if count.value:
            _call("cuGraphGetNodes", self._graph, nodes, ctypes.byref(count))
        return list(nodes)

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in PLAIN:
            with self:
                return PLAIN[function](*args, **kwargs or {})
        first = self._count()
        results = function(*args, **kwargs or {})
        if (last := self._count()) > first:
            if function.namespace != "aten":
                raise Untapeable(f"it calls {function}")
            given = self._plain(list(args), first), {key: self._plain(x, first) for key, x in (kwargs or {}).items()}
            is_new = all(result.alias_info is None for result in function._schema.returns)
            made = [self._allocated(result, last) if is_new else None for result in flattened(results)]
            self._calls[first] = last, LibraryCall(function.__name__, *given, made)
        return results

    def _allocated(self, result: Any, now: int) -> View | None:
        if not (isinstance(result, torch.Tensor) and result.is_cuda and result.numel()):
            return None
        storage, region = result.untyped_storage(), FIRST_INPUT + len(self._inputs) + len(self._allocations)
        self._allocations.append(allocation := _Allocation(region, storage.data_ptr(), storage.nbytes(), now))
        weakref.finalize(storage, self._freed, allocation)
        return self._view(result, now)

    def _freed(self, allocation: _Allocation) -> None:
        if self._graph:
            allocation.freed = self._count()

    def _plain(self, value: Any, now: int) -> Any:
        if isinstance(value, torch.Tensor):
            return {"view": msgspec.to_builtins(self._view(value, now))}
        if isinstance(value, list | tuple):
            return [self._plain(item, now) for item in value]
        if isinstance(value, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return {"torch": "device" if isinstance(value, torch.device) else str(value).removeprefix("torch.")}
        if not isinstance(value, int | float | str | None):
            raise Untapeable(f"an operator takes a {type(value).__name__}")
        return value

    def _view(self, tensor: torch.Tensor, now: int) -> View:
        if (place := self._place(tensor.data_ptr(), now) if tensor.numel() else (SCRATCH, 0)) is None:
            raise Untapeable("an operator takes a tensor that is not on the GPU")
        return View(*place, str(tensor.dtype).removeprefix("torch."), list(tensor.shape), list(tensor.stride()))

    def _launch(self, node: int, now: int) -> KernelLaunch:
        _call("cuGraphKernelNodeGetParams_v2", ctypes.c_void_p(node), ctypes.byref(given := _NodeParameters()))
        kernel, arguments, pointers = self._kernel(given.function), bytearray(), []
        for index, (at, size) in enumerate(_parameters(given.function)):
            arguments += bytes(at - len(arguments)) + ctypes.string_at(given.arguments[index], size)
            if size == 8 and (address := struct.unpack_from("Q", arguments, at)[0]) >> 32:
                if place := self._place(address, now):
                    pointers.append((at, *place))
            elif size > 8:
                raise Untapeable("a kernel takes a structure")
        return KernelLaunch(kernel, list(given.sizes), bytes(arguments), pointers)

    def _kernel(self, function: int) -> int:
        if function not in self._kernels:
            if function not in _loaded():
                _loaded.cache_clear()
            if (kernel := _loaded().get(function)) is None or kernel.metadata.num_ctas != 1:
                raise Untapeable("a kernel is neither Triton's nor an operator's")
            self._kernels[function] = len(self._cubins)
            self._cubins.append(Cubin(kernel.name, bytes(kernel.kernel)))
        return self._kernels[function]

    def _place(self, address: int, now: int) -> tuple[int, int] | None:
        for each in self._allocations:
            if each.born <= now < each.freed and 0 <= address - each.start < each.size:
                return each.region, address - each.start
        for index, storage in enumerate(self._inputs):
            if 0 <= address - storage.data_ptr() < storage.nbytes():
                return FIRST_INPUT + index, address - storage.data_ptr()
        for is_fresh in (False, True):  # the pool grows while the graph is captured
            self._blocks = list(self._memory()) if is_fresh else self._blocks
            for region, start, size in self._blocks:
                if 0 <= address - start < size:
                    if start not in self._offsets[region]:
                        self._offsets[region][start] = self._ends[region]
                        self._ends[region] += -(-size // _ALIGNMENT) * _ALIGNMENT
                        self._weights += [(start, size)] * (region == WEIGHTS)
                    return region, self._offsets[region][start] + address - start
        return None

    def _memory(self) -> Iterator[tuple[int, int, int]]:
        """The region, address and size of each of the pool's segments, and of each tensor outside it."""
        for segment in torch.cuda.memory_snapshot():
            if segment["is_expandable"]:
                raise Untapeable("PyTorch's allocator has expandable segments")
            if tuple(segment["segment_pool_id"]) == self._pool:
                yield SCRATCH, segment["address"], segment["total_size"]
            else:
                yield from ((WEIGHTS, x["address"], x["size"]) for x in segment["blocks"] if x["state"] != "inactive")


@cache
def _loaded() -> Any:
    """Triton's kernels by their handles."""
    kernels = (each for each in gc.get_objects() if type(each) is CompiledKernel)
    return weakref.WeakValueDictionary({kernel.function: kernel for kernel in kernels if kernel.function})


def _parameters(function: int) -> list[tuple[int, int]]:
    """Each one's offset and size. The driver says where they end by refusing the index."""
    found, at, size = list[tuple[int, int]](), ctypes.c_size_t(), ctypes.c_size_t()
    while not _driver("cuFuncGetParamInfo")(
        ctypes.c_void_p(function), ctypes.c_size_t(len(found)), ctypes.byref(at), ctypes.byref(size)
    ):
        found.append((at.value, size.value))
    return found


@cache
def _driver(name: str) -> Any:
    if (function := getattr(ctypes.CDLL("libcuda.so.1"), name, None)) is None:
        raise Untapeable("the NVIDIA driver is older than 550")
    return function


def _call(name: str, *arguments: Any) -> None:
    if code := _driver(name)(*arguments):
        raise Untapeable(f"{name} gives the error {code}")
