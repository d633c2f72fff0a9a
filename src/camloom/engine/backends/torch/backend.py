"""The PyTorch back end: the lowered graph, and on a GPU, compiled and replayed from CUDA graphs."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import onnx

from camloom.engine.backends.base import Backend, Capability, GpuMemoryError, Plan, Stage
from camloom.errors import ModelError, one_line
from camloom.installing import extra_advice
from camloom.runtime.arrays import Tensor, borrow
from camloom.runtime.transport import deliver

if TYPE_CHECKING:
    from camloom.engine.backends.torch.cuda_graphs import Replayer


class Torch(Backend):
    """The other modules of this package import PyTorch, so they too are imported only when they are needed."""

    name, title, modules = "torch", "PyTorch", ("torch",)
    capabilities = Capability.CPU | Capability.AUTO_ON_GPU | Capability.PRECISION

    @classmethod
    def install_advice(cls, gpu: int | None) -> str:
        return extra_advice("torch" if gpu is None else "cuda")

    @classmethod
    def problem(cls, gpu: int | None) -> str | None:
        import torch

        if gpu is None or torch.cuda.is_available():
            return None
        return f"PyTorch {torch.__version__} cannot use CUDA here; install a build of it that fits the driver"

    @classmethod
    def missing_operators(cls, model: onnx.ModelProto) -> list[str]:
        from camloom.engine.backends.torch.lowering import unsupported

        return unsupported(model)

    def __init__(self, plan: Plan) -> None:
        import torch

        from camloom.engine.backends.torch import cuda_graphs, layers, lowering, tail

        super().__init__(plan)
        automatic = "fp32" if self._gpu is None else "fp16"
        self.precision = automatic if plan.precision == "auto" else plan.precision
        device = torch.device("cpu") if self._gpu is None else torch.device("cuda", self._gpu)
        self._lock = threading.Lock()
        self._replayer: Replayer | None = None
        self._tail: Any = None
        self._layers = layers.Layers(plan.model)
        with _explained(plan.batch.max):
            self._module: Any = lowering.lower(plan.model, device, self.precision == "fp16", self._layers)
            if self._gpu is None:
                return
            if any(None in plan.shape(index, 1) for index in range(len(plan.inputs))):
                self.notices.append("the model's input size is not fixed, so it runs without CUDA graphs")
                return
            for layer in (call.layer for call in self._layers.calls.values() if call.layer.cuda is None):
                self.notices.append(f"{layer} has no cuda version, so it runs on the host, without CUDA graphs")
                return
            network, self._tail = tail.split_tail(self._module)
            self._replayer = cuda_graphs.Replayer(network, plan, device, self.precision == "fp16")
            self.notices += self._replayer.notices

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        with _explained(batch):
            tensors = [deliver(tensor, "torch", self._gpu) for tensor in inputs]
            with nullcontext() if self._gpu is None else self._lock:
                if self._replayer:
                    outputs = self._replayer.run(tensors, batch)
                    return list(self._tail.forward(*outputs)) if self._tail else outputs
                return self._run_eagerly(tensors)

    def _run_eagerly(self, tensors: list[Any]) -> list[Any]:
        import torch

        from camloom.engine.backends.torch.cuda_graphs import exact_float32

        with torch.no_grad(), nullcontext() if self._gpu is None else exact_float32():
            # Calling the module itself would print a failure's traceback.
            return [output.clone() for output in self._module.forward(*tensors)]

    def code(self) -> dict[str, bytes]:
        return self._replayer.code if self._replayer else {}

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        import torch

        if (replayer := self._replayer) is None:
            with super().staged() as stage:
                yield stage
            return
        with self._lock, torch.cuda.stream(replayer.stream):
            replayer.lend()
            images = borrow("input", replayer.inputs[0])
            stream, tail = replayer.stream.cuda_stream, self._tail
            if tail:
                yield Stage(images, stream, lambda count: list(tail.forward(*replayer.replay_exactly(count))))
            else:
                yield Stage(images, stream, replayer.replay, replayer.replay_then, replayer.recorded)

    def close(self) -> None:
        import torch

        with self._lock:
            if self._replayer:
                self._replayer.close()
            self._module = self._tail = self._replayer = self._stage = None
            self._layers.calls.clear()
        if self._gpu is not None:
            torch.cuda.empty_cache()


@contextmanager
def _explained(batch: int) -> Iterator[None]:
    try:
        yield
    except (IndexError, RuntimeError) as error:
        import torch

        # Only PyTorch's own allocator raises its own type. CUDA, cuDNN and cuBLAS say it in words.
        if isinstance(error, torch.OutOfMemoryError) or re.search("out of memory|_ALLOC(ATION)?_FAILED", str(error)):
            raise GpuMemoryError(f"the GPU is out of memory at batch {batch}; use a smaller batch") from None
        raise ModelError(f"PyTorch failed at batch {batch}: {one_line(error)}") from error
