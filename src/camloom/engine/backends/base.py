"""What a back end must do."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx

from camloom.devices import Device
from camloom.engine.profile import BatchProfile
from camloom.errors import DeviceError
from camloom.graph import TensorSpec
from camloom.runtime.arrays import Tensor, borrow

Postprocess = Callable[[list[Any], int], Any]


class GpuMemoryError(DeviceError):
    """The GPU has too little free memory for a model at this batch."""


@dataclass(frozen=True)
class Plan:
    """All that is settled before a back end opens."""

    model: onnx.ModelProto
    inputs: list[TensorSpec]
    batched: list[bool]  # for each input, whether its first axis is the batch
    batch: BatchProfile
    device: Device
    precision: str
    threads: int | None
    compile: bool
    code: Mapping[str, bytes]  # trusted: what `Backend.code` gave on some machine, and plugin libraries

    def shape(self, index: int, batch: int) -> tuple[Any, ...]:
        shape = self.inputs[index].shape
        return (batch, *shape[1:]) if self.batched[index] else shape


class Stage(NamedTuple):
    """A one-input model's own input buffer, lent so that preprocessing can write straight into it.

    `run(count)` gives the outputs for at least the first `count` images. They are the back end's memory: work
    that reads them must be queued on `stream` before the loan ends.
    """

    input: Tensor
    stream: int
    run: Callable[[int], list[Any]]
    replay_then: Callable[[int, Postprocess], Any] | None = None
    # The CUDA graphs that `run_then` would launch, and what it would return; None until it has recorded them.
    recorded: Callable[[int, Postprocess], tuple[list[int], Any] | None] = lambda count, postprocess: None

    def run_then(self, count: int, postprocess: Postprocess) -> Any:
        """`postprocess(run(count), stream)`. A back end may record its GPU work once for each size, and replay that.

        So a postprocess must queue the same work each time, without waiting, and its result must stay valid.
        """
        return self.replay_then(count, postprocess) if self.replay_then else postprocess(self.run(count), self.stream)


class Backend(ABC):
    """Opens in its constructor. `run` and `staged` may be called from several threads at once."""

    precision: str

    def __init__(self, plan: Plan) -> None:
        self._inputs, self._batch = plan.inputs, plan.batch
        self._gpu = plan.device.gpu
        self.notices: list[str] = []
        self._staging = threading.Lock()
        self._stage: Stage | None = None

    @abstractmethod
    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        """Outputs that the caller owns, of any library on any device. The inputs have been checked."""

    @abstractmethod
    def close(self) -> None: ...

    def code(self) -> dict[str, bytes]:
        """Compiled work to save, named "OWNER/NAME". A later `Plan.code` may hold it, on any machine."""
        return {}

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        """Through `run`. On the CPU, each caller has its own buffer and runs beside the others."""
        if self._gpu is None:
            yield self._new_stage(np.zeros if self._batch.min > 1 else np.empty)
            return
        import cupy

        with self._staging, cupy.cuda.Device(self._gpu):
            self._stage = self._stage or self._new_stage(cupy.zeros)
            yield self._stage

    def _new_stage(self, allocate: Callable[..., Any]) -> Stage:
        spec = self._inputs[0]
        lent: list[Any] = []
        images = allocate((self._batch.max, *filter(None, spec.shape[1:])), spec.dtype)

        def run(count: int) -> list[Any]:
            size = max(count, self._batch.min)
            outputs = self.run([borrow(spec.name, images[:size])], size)
            lent[:] = outputs  # held until the next run, which is later in the stream than their readers
            return outputs

        return Stage(borrow(spec.name, images), 0, run)
