"""What a back end must do, and what it may be able to. docs/extending.md says how to add one."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Flag, auto
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import onnx

from camloom.devices import Device
from camloom.engine.profile import BatchProfile
from camloom.errors import DeviceError
from camloom.graph import TensorSpec
from camloom.installing import install_command
from camloom.runtime.arrays import Tensor, borrow

Postprocess = Callable[[list[Any], int], Any]
# The height and width at which a plan is opened. "auto" is its usual one, and None leaves them as they are.
PlanSize = tuple[int, int] | Literal["auto"] | None
PLUGINS = "plugins/"  # the owner of plugin libraries in an engine's code


class Capability(Flag):
    """What the rest of camloom asks of a back end, in place of its name."""

    CPU = auto()  # it runs on the CPU, so a device of `auto` may fall back to that
    AUTO_ON_CPU = auto()  # `auto` may pick it there
    AUTO_ON_GPU = auto()
    PRECISION = auto()  # it converts a model to the precision that is asked for
    PARALLEL_CALLS = auto()  # on the CPU, a call keeps to `Plan.threads`, so a pipeline makes one for each core
    PLUGINS = auto()  # it loads plugin libraries, so a custom node needs no layer
    PLANS = auto()  # it has a compiled file of its own, and the four methods for that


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
    waits: bool = True  # or else a slower form may serve while the model is compiled

    def shape(self, index: int, batch: int) -> tuple[Any, ...]:
        shape = self.inputs[index].shape
        return (batch, *shape[1:]) if self.batched[index] else shape


def plugins_in(code: Mapping[str, bytes]) -> dict[str, bytes]:
    return {name: data for name, data in code.items() if name.startswith(PLUGINS)}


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
    """Opens in its constructor. `run` and `staged` may be called from several threads at once.

    Every back end's class is imported with the engine, so it imports its library only inside its methods.
    """

    name: ClassVar[str]  # as in backend="..."
    title: ClassVar[str]  # its library, as messages name it
    modules: ClassVar[tuple[str, ...]]  # it is installed if one of these is
    capabilities: ClassVar[Capability]
    precision: str

    @classmethod
    def is_installed(cls) -> bool:
        return any(map(find_spec, cls.modules))

    @classmethod
    def install_advice(cls, gpu: int | None) -> str:
        return install_command(cls.modules[0])

    @classmethod
    def problem(cls, gpu: int | None) -> str | None:
        """Why the installed library cannot use this GPU, or the CPU. None if it can."""
        return None

    @classmethod
    def missing_operators(cls, model: onnx.ModelProto) -> list[str] | None:
        """For `camloom inspect`. None if only opening the model would tell."""
        return None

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

    def wait(self, timeout_s: float | None = None) -> bool:
        """Whether the model runs in its final form by then."""
        return True

    def code(self) -> dict[str, bytes]:
        """Compiled work to save, named "OWNER/NAME". A later `Plan.code` may hold it, on any machine."""
        return {}

    @classmethod
    def is_plan(cls, path: Path) -> bool:
        return False

    @classmethod
    def open_plan(
        cls, data: bytes, name: str, device: Device, code: Mapping[str, bytes], size: PlanSize
    ) -> tuple[Plan, "Backend"]:
        """A trusted plan that was built elsewhere. `code` holds the plugin libraries that it needs."""
        raise NotImplementedError

    @classmethod
    def build_plan(cls, plan: Plan) -> bytes:
        """What `export_plan` would give, but neither run nor checked, for a machine with no GPU."""
        raise NotImplementedError

    def export_plan(self) -> bytes:
        """The plan as any other program loads it."""
        raise NotImplementedError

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
