"""A tape, queued on the current stream. A CUDA graph records that once for each size."""

import ctypes
import operator
import struct
import weakref
from collections.abc import Sequence
from typing import Any

import msgspec
import torch
from cupy.cuda import driver

from camloom.engine.backends.torch.tape.format import KernelLaunch, LibraryCall, Tape, View

_MAX_SHARED = 8  # CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
_BUFFER_POINTER, _BUFFER_SIZE = 1, 2  # CU_LAUNCH_PARAM_...


class Player:
    """It owns the weights, the working memory and the kernels. The next call reuses the outputs."""

    def __init__(self, tape: Tape, inputs: Sequence[torch.Tensor]) -> None:
        self._buckets, self._device = tape.buckets, inputs[0].device
        weights = torch.frombuffer(bytearray(tape.weights or b"0"), dtype=torch.uint8).to(self._device)
        scratch = torch.empty(tape.scratch_bytes, dtype=torch.uint8, device=self._device)
        self._fixed = [tensor.untyped_storage() for tensor in (weights, scratch, *inputs)]
        modules = [driver.moduleLoadData(kernel.code + b"\0") for kernel in tape.kernels]
        weakref.finalize(self, lambda: [driver.moduleUnload(module) for module in modules]).atexit = False
        self._functions = [driver.moduleGetFunction(x, y.name) for x, y in zip(modules, tape.kernels, strict=True)]
        steps = (step for bucket in tape.buckets.values() for step in bucket.steps)
        for kernel, shared in sorted({(x.kernel, x.sizes[6]) for x in steps if isinstance(x, KernelLaunch)}):
            driver.funcSetAttribute(self._functions[kernel], _MAX_SHARED, shared)

    def play(self, size: int) -> tuple[torch.Tensor, ...]:
        bucket, regions = self._buckets[size], dict(enumerate(self._fixed))
        last_uses = {region: step for step in bucket.steps for region in _regions_of(step)}
        lasting, stream = {view.region for view in bucket.outputs}, torch.cuda.current_stream(self._device).cuda_stream
        for step in bucket.steps:
            if isinstance(step, KernelLaunch):
                self._launch(step, regions, stream)
            else:
                self._call(step, regions)
            for region in _regions_of(step) - lasting:
                if last_uses[region] is step:
                    del regions[region]
        return tuple(self._tensor(view, regions) for view in bucket.outputs)

    def _launch(self, step: KernelLaunch, regions: dict[int, Any], stream: int) -> None:
        arguments, size = ctypes.create_string_buffer(step.arguments), ctypes.c_size_t(len(step.arguments))
        for at, region, offset in step.pointers:
            struct.pack_into("Q", arguments, at, regions[region].data_ptr() + offset)
        extra = (ctypes.c_size_t * 5)(
            _BUFFER_POINTER, ctypes.addressof(arguments), _BUFFER_SIZE, ctypes.addressof(size)
        )
        driver.launchKernel(self._functions[step.kernel], *step.sizes, stream, 0, ctypes.addressof(extra))

    def _call(self, step: LibraryCall, regions: dict[int, Any]) -> None:
        def value(given: Any) -> Any:
            if isinstance(given, list):
                return list(map(value, given))
            if not isinstance(given, dict):
                return given
            if "view" in given:
                return self._tensor(msgspec.convert(given["view"], View), regions)
            return self._device if given["torch"] == "device" else getattr(torch, given["torch"])

        function = operator.attrgetter(step.operator)(torch.ops.aten)
        results = function(*value(step.args), **{name: value(given) for name, given in step.kwargs.items()})
        for result, view in zip(flattened(results), step.results, strict=True):
            if view:
                if (list(result.stride()), result.storage_offset() * result.itemsize) != (view.strides, view.offset):
                    raise RuntimeError(f"{step.operator} lays out its result in another way than when it was recorded")
                regions[view.region] = result.untyped_storage()

    def _tensor(self, view: View, regions: dict[int, Any]) -> torch.Tensor:
        tensor = torch.empty(0, dtype=getattr(torch, view.dtype), device=self._device)
        return tensor.set_(regions[view.region], view.offset // tensor.itemsize, view.shape, view.strides)


def flattened(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _regions_of(step: KernelLaunch | LibraryCall) -> set[int]:
    if isinstance(step, KernelLaunch):
        return {region for _, region, _ in step.pointers}
    regions, pending = {view.region for view in step.results if view}, [*step.args, *step.kwargs.values()]
    while pending:
        if isinstance(given := pending.pop(), list):
            pending += given
        elif isinstance(given, dict) and "view" in given:
            regions.add(given["view"][0])
    return regions
