"""The PyTorch back end: the lowered graph, and on a GPU, compiled and replayed from CUDA graphs."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from camloom.engine.backends.base import Backend, GpuMemoryError, Plan, Stage
from camloom.engine.backends.torch.cuda_graphs import Replayer, exact_float32
from camloom.engine.backends.torch.layers import Layers
from camloom.engine.backends.torch.lowering import lower
from camloom.errors import ModelError, one_line
from camloom.runtime.arrays import Tensor, borrow
from camloom.runtime.transport import deliver


def problem(gpu: int | None) -> str | None:
    """Why this back end cannot use the device, or None."""
    if gpu is None or torch.cuda.is_available():
        return None
    return f"PyTorch {torch.__version__} cannot use CUDA here; install a build of it that fits the driver"


class Torch(Backend):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        automatic = "fp32" if self._gpu is None else "fp16"
        self.precision = automatic if plan.precision == "auto" else plan.precision
        device = torch.device("cpu") if self._gpu is None else torch.device("cuda", self._gpu)
        self._lock = threading.Lock()
        self._replayer: Replayer | None = None
        self._layers = Layers(plan.model)
        with _explained(plan.batch.max):
            self._module: Any = lower(plan.model, device, self.precision == "fp16", self._layers)
            if self._gpu is None:
                return
            if any(None in plan.shape(index, 1) for index in range(len(plan.inputs))):
                self.notices.append("the model's input size is not fixed, so it runs without CUDA graphs")
                return
            for layer in (call.layer for call in self._layers.calls.values() if call.layer.cuda is None):
                self.notices.append(f"{layer} has no cuda version, so it runs on the host, without CUDA graphs")
                return
            self._replayer = Replayer(self._module, plan, device, self.precision == "fp16")
            self.notices += self._replayer.notices

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        with _explained(batch):
            tensors = [deliver(tensor, "torch", self._gpu) for tensor in inputs]
            with nullcontext() if self._gpu is None else self._lock:
                if self._replayer:
                    return self._replayer.run(tensors, batch)
                with torch.no_grad(), nullcontext() if self._gpu is None else exact_float32():
                    # Calling the module itself would print a failure's traceback.
                    return [output.clone() for output in self._module.forward(*tensors)]

    def code(self) -> dict[str, bytes]:
        return self._replayer.code if self._replayer else {}

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        if (replayer := self._replayer) is None:
            with super().staged() as stage:
                yield stage
            return
        with self._lock, torch.cuda.stream(replayer.stream):
            replayer.lend()
            images = borrow("input", replayer.inputs[0])
            yield Stage(images, replayer.stream.cuda_stream, replayer.replay, replayer.replay_then, replayer.recorded)

    def close(self) -> None:
        with self._lock:
            if self._replayer:
                self._replayer.close()
            self._module = self._replayer = self._stage = None
            self._layers.calls.clear()
        if self._gpu is not None:
            torch.cuda.empty_cache()


@contextmanager
def _explained(batch: int) -> Iterator[None]:
    try:
        yield
    except (IndexError, RuntimeError) as error:
        # Only PyTorch's own allocator raises its own type. CUDA, cuDNN and cuBLAS say it in words.
        if isinstance(error, torch.OutOfMemoryError) or re.search("out of memory|_ALLOC(ATION)?_FAILED", str(error)):
            raise GpuMemoryError(f"the GPU is out of memory at batch {batch}; use a smaller batch") from None
        raise ModelError(f"PyTorch failed at batch {batch}: {one_line(error)}") from error
