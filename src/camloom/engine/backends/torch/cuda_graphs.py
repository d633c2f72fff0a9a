"""A model captured in one CUDA graph for each bucket of batch sizes."""

import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import torch

from camloom.engine.backends.base import Plan, Postprocess
from camloom.errors import LayerError, ModelError
from camloom.graph import TensorSpec

Run = Callable[[int], Sequence[torch.Tensor]]  # for a batch size, on the replayer's inputs
_PLANNING_S = 3.0
_CAPTURING = threading.RLock()  # PyTorch cannot empty its cache while another thread captures


class Replayer:
    """Owns the input buffers, the graphs and their stream. One caller at a time."""

    def __init__(self, plan: Plan, device: torch.device, half: bool) -> None:
        self.stream, self.pool = torch.cuda.Stream(device), torch.cuda.graph_pool_handle()
        self._ran, self._lent = torch.cuda.Event(), False  # the end of the last `run`; whether `lend` came after it
        self._batched, self._sizes = plan.batched, list[int]()
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[torch.Tensor]]] = {}
        self._postprocesses: dict[tuple[int, Postprocess], tuple[torch.cuda.CUDAGraph, Any]] = {}
        self._run: Run | None = None  # it keeps alive what the graphs read
        with self.preparing():
            self.inputs = [
                _buffer(spec, plan.shape(index, plan.batch.max), device, half) for index, spec in enumerate(plan.inputs)
            ]

    @contextmanager
    def preparing(self) -> Iterator[None]:
        self.stream.wait_stream(torch.cuda.current_stream(self.stream.device))  # the weights
        with torch.cuda.stream(self.stream), torch.no_grad(), exact_float32():
            yield

    def arguments(self, size: int) -> list[torch.Tensor]:
        # Detached, or Dynamo would guard on the buffer behind each view.
        return [x[:size].detach() if batched else x for x, batched in zip(self.inputs, self._batched, strict=True)]

    def capture(self, run: Run, sizes: list[int]) -> None:
        """Within `preparing`, and after each size has run once. Earlier graphs are dropped."""
        self._graphs.clear()
        self.pool = torch.cuda.graph_pool_handle() if self._run else self.pool  # a pool ends with its last graph
        self._run, self._sizes = run, sizes
        free_cache()  # a capture has a pool of its own, and cannot take back what those runs have freed
        for size in reversed(sizes):  # largest first, so that the others fit in its memory
            self._graphs[size] = self._record(lambda: list(run(size)))  # noqa: B023
        self.stream.synchronize()

    def _record(self, work: Callable[[], Any]) -> tuple[torch.cuda.CUDAGraph, Any]:
        self.stream.synchronize()
        with _CAPTURING:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                result = work()
            except BaseException as error:
                with suppress(RuntimeError):  # it would only say that the capture failed
                    graph.capture_end()
                if isinstance(error, LayerError):
                    raise LayerError(f"in a CUDA graph, {error}; camloom check says what to change") from error
                raise
            graph.capture_end()
        return graph, result

    def replay(self, count: int) -> list[torch.Tensor]:
        """Run the bucket that holds `count` on the current stream. The next replay of any bucket reuses the outputs."""
        graph, outputs = self._graphs[self._sizes[bisect_left(self._sizes, count)]]
        graph.replay()
        return outputs

    def replay_exactly(self, count: int) -> list[torch.Tensor]:
        """Without the results of the bucket's padding."""
        return [self._trim(index, output, count) for index, output in enumerate(self.replay(count))]

    def replay_then(self, count: int, postprocess: Postprocess) -> Any:
        """`replay`, and then a graph of what `postprocess` queues. The current stream must be ours."""
        outputs, key = self.replay(count), (bisect_left(self._sizes, count), postprocess)
        if key not in self._postprocesses:
            postprocess(outputs, self.stream.cuda_stream)  # loads its kernels
            self._postprocesses[key] = self._record(lambda: postprocess(outputs, self.stream.cuda_stream))
        graph, result = self._postprocesses[key]
        graph.replay()
        return result

    def recorded(self, count: int, postprocess: Postprocess) -> tuple[list[int], Any] | None:
        bucket = bisect_left(self._sizes, count)
        if (found := self._postprocesses.get((bucket, postprocess))) is None:
            return None
        return [graph.raw_cuda_graph_exec() for graph in (self._graphs[self._sizes[bucket]][0], found[0])], found[1]

    def run(self, tensors: list[torch.Tensor], batch: int) -> list[torch.Tensor]:
        """Copy in, replay and copy out on the caller's stream, in order with every other use of the buffers."""
        caller = torch.cuda.current_stream(self.stream.device_index)
        if self._lent:
            caller.wait_stream(self.stream)
        self._lent = False
        self._ran.wait(caller)
        try:
            for buffer, tensor, batched in zip(self.inputs, tensors, self._batched, strict=True):
                (buffer[:batch] if batched else buffer).copy_(tensor.detach() if tensor.requires_grad else tensor)
            return [output.clone() for output in self.replay_exactly(batch)]
        finally:
            self._ran.record(caller)

    def lend(self) -> None:
        """The buffers are about to be used on our own stream."""
        if not self._lent:
            self._ran.wait(self.stream)
        self._lent = True

    def _trim(self, index: int, output: torch.Tensor, batch: int) -> torch.Tensor:
        """Cut off what the padding of a bucket gave, along whichever axis grows with the batch."""
        size = self._sizes[bisect_left(self._sizes, batch)]
        if size == batch:
            return output
        if len(self._sizes) == 1:
            return output[:batch] if output.ndim and len(output) == size else output
        other = self._graphs[self._sizes[0] if size != self._sizes[0] else self._sizes[1]][1][index]
        axes = [axis for axis in range(output.ndim) if output.shape[axis] != other.shape[axis]]
        if not axes:
            return output
        if len(axes) > 1 or output.shape[axes[0]] % size:
            raise ModelError(f"output {index} has no batch axis to cut at; use the onnxruntime back end")
        return output.narrow(axes[0], 0, output.shape[axes[0]] // size * batch)

    def close(self) -> None:
        self.lend()
        self.stream.synchronize()
        self._postprocesses.clear()
        self._graphs.clear()
        self._run = None


def free_cache() -> None:
    with _CAPTURING:
        torch.cuda.empty_cache()


def planned(sizes: list[int], done: set[int], run: Run) -> list[int]:
    """Run each size once, since a capture forbids cuDNN to plan, and return those that there was time for.

    For depthwise convolutions it compiles kernels, seconds for each size and at every start. So the sizes
    that help most go first, and when time is up the rest are left to run as the next larger one.
    """
    if not done:
        run(sizes[-1])
    done, deadline = done or {sizes[-1]}, time.monotonic() + _PLANNING_S
    while len(done) < len(sizes) and (len(done) < 3 or time.monotonic() < deadline):
        run(size := _most_helpful(sizes, done))
        done = done | {size}
    return sorted(done)


def _most_helpful(sizes: list[int], planned: set[int]) -> int:
    """The size that saves the most padding, summed over all sizes, each relative to itself."""

    def padding(extra: int) -> float:
        return sum(min(x for x in (*planned, extra) if x >= size) / size for size in sizes)

    return min((size for size in sizes if size not in planned), key=padding)


def _buffer(spec: TensorSpec, shape: tuple[int, ...], device: torch.device, half: bool) -> torch.Tensor:
    """An input in the form that the first convolution wants, so that no pass is spent on converting it."""
    dtype = getattr(torch, spec.dtype.name)
    picture = len(shape) == 4 and dtype.is_floating_point and min(shape[1], shape[3]) <= 4
    if picture:
        dtype = torch.float16 if half else torch.float32
    layout = torch.channels_last if picture and shape[1] <= 4 else torch.contiguous_format
    return torch.empty(shape, dtype=dtype, device=device, memory_format=layout).zero_()


def exact_float32() -> AbstractContextManager[None]:
    """cuDNN would otherwise round float32 convolutions to TF32's ten bits."""
    return cudnn_flags(allow_tf32=False)


@contextmanager
def cudnn_flags(**flags: bool) -> Iterator[None]:
    before = {name: getattr(torch.backends.cudnn, name) for name in flags}
    try:
        for name, value in flags.items():
            setattr(torch.backends.cudnn, name, value)
        yield
    finally:
        for name, value in before.items():
            setattr(torch.backends.cudnn, name, value)
