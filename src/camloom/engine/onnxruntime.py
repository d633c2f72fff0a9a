"""The ONNX Runtime back end: the CPU anywhere, and the CUDA provider where it is installed."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
import onnxruntime

from camloom.engine.backend import Backend, Plan, Stage
from camloom.engine.transport import deliver
from camloom.errors import DeviceError, ModelError, one_line
from camloom.ops._core.arrays import Tensor, borrow

_CUDA = "CUDAExecutionProvider"


def problem(gpu: int | None) -> str | None:
    """Why this back end cannot use the device, or None."""
    if gpu is None or _CUDA in onnxruntime.get_available_providers():
        return None
    return "ONNX Runtime has no CUDA provider; replace the onnxruntime package with onnxruntime-gpu"


class OnnxRuntime(Backend):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        stored_half = any(weight.data_type == onnx.TensorProto.FLOAT16 for weight in plan.model.graph.initializer)
        self.precision = "fp16" if stored_half else "fp32"
        if plan.precision not in ("auto", self.precision):
            raise DeviceError(
                f"precision is {plan.precision}, but the onnxruntime back end runs this model as it is stored, "
                f"in {self.precision}; use auto, or the torch back end"
            )
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors reach the user as exceptions
        options.intra_op_num_threads = plan.threads or 0
        self._gpu = plan.device.gpu
        providers = [] if self._gpu is None else [(_CUDA, {"device_id": self._gpu})]
        try:
            self._session = onnxruntime.InferenceSession(
                plan.model.SerializeToString(), options, [*providers, "CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its exceptions share no narrower base
            raise ModelError(f"ONNX Runtime cannot load the model: {one_line(error)}") from error
        if providers and _CUDA not in self._session.get_providers():
            raise DeviceError("ONNX Runtime's CUDA provider does not start; check its CUDA and cuDNN libraries")
        self._lock = threading.Lock()
        self._stage: Stage | None = None
        self._lent: list[Any] = []

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        try:
            if self._gpu is not None and any(tensor.gpu is not None for tensor in inputs):
                return self._run_on_gpu(inputs)
            feed = {
                spec.name: np.asarray(deliver(tensor, "numpy", None), spec.dtype, "C")
                for spec, tensor in zip(self._inputs, inputs, strict=True)
            }
            return self._session.run(None, feed)
        except Exception as error:
            raise ModelError(f"ONNX Runtime failed at batch {batch}: {one_line(error)}") from error

    def _run_on_gpu(self, inputs: list[Tensor]) -> list[Any]:
        import cupy

        binding, held = self._session.io_binding(), []
        with cupy.cuda.Device(self._gpu) as device:
            for spec, tensor in zip(self._inputs, inputs, strict=True):
                held.append(cupy.asarray(deliver(tensor, "cupy", self._gpu), spec.dtype, "C"))
                binding.bind_input(spec.name, "cuda", self._gpu, spec.dtype.type, tensor.shape, held[-1].data.ptr)
            for output in self._session.get_outputs():
                binding.bind_output(output.name, "cuda", self._gpu)
            device.synchronize()  # ONNX Runtime has its own stream, and waits for it before it returns
            self._session.run_with_iobinding(binding)
            arrays = []
            for value in binding.get_outputs():
                memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(value.data_ptr(), 0, value, self._gpu), 0)
                dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
                arrays.append(cupy.ndarray(value.shape(), dtype, memory))
        return arrays

    @contextmanager
    def staged(self) -> Iterator[Stage]:
        if self._gpu is None:
            with super().staged() as stage:
                yield stage
            return
        with self._lock:
            self._stage = self._stage or self._gpu_stage()
            yield self._stage

    def _gpu_stage(self) -> Stage:
        import cupy

        spec = self._inputs[0]
        with cupy.cuda.Device(self._gpu):
            images = cupy.zeros((self._batch.max, *spec.shape[1:]), spec.dtype)

        def run(count: int) -> list[Any]:
            size = max(count, self._batch.min)
            self._lent = self.run([borrow(spec.name, images[:size])], size)  # held until the next run has waited
            return self._lent

        return Stage(borrow(spec.name, images), 0, run)

    def close(self) -> None:
        self._session = self._stage = None
        self._lent = []
