"""The cuda version's trials. They can ruin the process's CUDA context, so only `__main__` imports this."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import cupy

from camloom.diagnose.layer import guards
from camloom.diagnose.layer.cases import Case, Cases
from camloom.diagnose.layer.patterns import Fault
from camloom.diagnose.layer.versions import judge
from camloom.diagnose.report import Report
from camloom.errors import LayerError, one_line

_BUSY_CYCLES = 60_000_000  # some 30 ms
_SPIN = cupy.RawKernel(
    'extern "C" __global__ void spin(long long cycles) { for (auto end = clock64() + cycles; clock64() < end;); }',
    "spin",
)


class Ruined(Exception):
    """The context has had an error from which it does not recover."""


def check_cuda(cases: Cases, gpu: int, announce: Callable[[Case], None]) -> Report:
    call, device = cases.call, cupy.cuda.Device(gpu)
    device.use()
    stream = cupy.cuda.Stream(non_blocking=True)  # which the default stream does not wait for

    def settle() -> None:
        try:
            device.synchronize()
        except RuntimeError as error:
            raise Ruined(one_line(error)) from None

    def queue(inputs: list[Any], outputs: list[Any]) -> None:
        call.on_gpu(inputs, outputs, gpu, stream.ptr)

    def quietly(inputs: list[Any], outputs: list[Any]) -> list[Any]:
        settle()
        try:
            queue(inputs, outputs)
        finally:
            settle()
        return outputs

    def attempt(case: Case) -> Iterator[Fault]:
        announce(case)
        found = list(guards.faults(call, case, cupy, quietly))
        yield from found or _on_a_busy_stream(case, stream, queue, settle) or _in_a_graph(case, stream, queue, settle)

    return judge("cuda", cases.all, attempt)


Queue = Callable[[list[Any], list[Any]], None]


def _buffers(case: Case) -> tuple[list[Any], list[Any], list[Any]]:
    """The true inputs; the same at first holding zeros, which are safe as indices; and outputs."""
    true = [cupy.asarray(tensor) for tensor in case.tensors]
    outputs = [guards.Guarded(cupy, answer, 0, guards.POISONS[0]).array for answer in case.answers[0]]
    return true, [cupy.zeros_like(tensor) for tensor in true], outputs


def _copy(sources: list[Any], targets: list[Any]) -> None:
    for source, target in zip(sources, targets, strict=True):
        target[...] = source


def _on_a_busy_stream(case: Case, stream: Any, queue: Queue, settle: Callable[[], None]) -> list[Fault]:
    """The inputs arrive late on the stream, and the results are taken at once."""
    true, inputs, outputs = _buffers(case)
    taken = [cupy.empty_like(output) for output in outputs]
    settle()
    with stream:
        _SPIN((1,), (1,), (cupy.int64(_BUSY_CYCLES),))
        _copy(true, inputs)
        queue(inputs, outputs)
        _copy(outputs, taken)
    settle()
    if case.is_right([result.get() for result in taken]):
        return []
    return [("stream", "it ignores its stream: right on an idle GPU, but not behind other work; queue all on `stream`")]


def _in_a_graph(case: Case, stream: Any, queue: Queue, settle: Callable[[], None]) -> list[Fault]:
    true, inputs, outputs = _buffers(case)
    settle()
    stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
    try:
        queue(inputs, outputs)
        graph = stream.end_capture()
    except (LayerError, RuntimeError) as error:
        with suppress(RuntimeError):
            stream.end_capture()
        return [
            ("graph", f"a CUDA graph cannot hold it; do not wait for the GPU, or copy to or from the host: {error}")
        ]
    settle()
    _copy(true, inputs)
    settle()
    graph.launch(stream)
    settle()
    if case.is_right([result.get() for result in outputs]):
        return []
    return [("stream", "it is wrong when a CUDA graph replays it, so it ignores its stream or computes on the host")]
