"""The ONNX Runtime back end: the CPU anywhere, and the CUDA provider where it is installed."""

import io
import logging
from contextlib import redirect_stdout
from functools import cache, partial
from typing import Any

import onnx

from camloom.engine.backends.base import Backend, Capability, Plan
from camloom.errors import DeviceError, LayerError, ModelError, one_line
from camloom.graph.pieces import Chain, Run
from camloom.graph.precision import is_stored_in_half
from camloom.layers.nodes import custom_nodes
from camloom.runtime.arrays import Library, Tensor, borrow
from camloom.runtime.transport import deliver

log = logging.getLogger("camloom")
_CUDA = "CUDAExecutionProvider"


class OnnxRuntime(Backend):
    name, title, modules = "onnxruntime", "ONNX Runtime", ("onnxruntime",)
    capabilities = Capability.CPU | Capability.AUTO_ON_CPU | Capability.AUTO_ON_GPU | Capability.PARALLEL_CALLS

    @classmethod
    def problem(cls, gpu: int | None) -> str | None:
        import onnxruntime

        if gpu is None or _CUDA in onnxruntime.get_available_providers():
            return None
        return "ONNX Runtime has no CUDA provider; replace the onnxruntime package with onnxruntime-gpu"

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.precision = "fp16" if is_stored_in_half(plan.model) else "fp32"
        if plan.precision not in ("auto", self.precision):
            raise DeviceError(
                f"precision is {plan.precision}, but the onnxruntime back end runs this model as it is stored, "
                f"in {self.precision}; use auto, or the torch back end"
            )
        self._threads = plan.threads or 0
        self._is_whole = not custom_nodes(plan.model)
        self._chain: Any = Chain(plan.model, self._open, self._placed)

    def _placed(self, array: Any) -> Any:
        return deliver(borrow("array", array), "numpy" if self._gpu is None else "cupy", self._gpu)

    def _open(self, model: onnx.ModelProto) -> Run:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors reach the user as exceptions
        options.intra_op_num_threads = self._threads
        if not self._is_whole:  # each piece has its own threads, which must not spin while another piece works
            options.add_session_config_entry("session.force_spinning_stop", "1")
        providers = []
        if self._gpu is not None:
            _preload_libraries()
            # Its default is TF32, which keeps 10 bits. fp32 is float32 on every back end.
            providers.append((_CUDA, {"device_id": self._gpu, "use_tf32": 0}))
        try:
            session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, [*providers, "CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its exceptions share no narrower base
            raise ModelError(f"ONNX Runtime cannot load the model: {one_line(error)}") from error
        if providers and _CUDA not in session.get_providers():
            raise DeviceError("ONNX Runtime's CUDA provider does not start; check its CUDA and cuDNN libraries")
        names = [value.name for value in model.graph.input]
        if self._gpu is not None:
            return partial(_run_on_gpu, session, names, self._gpu)
        return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)))

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        library: Library = "numpy" if self._gpu is None else "cupy"
        try:
            arrays = [
                deliver(tensor, library, self._gpu).astype(spec.dtype, "C", copy=False)
                for spec, tensor in zip(self._inputs, inputs, strict=True)
            ]
            return self._chain(arrays)
        except LayerError:
            raise
        except Exception as error:
            raise ModelError(f"ONNX Runtime failed at batch {batch}: {one_line(error)}") from error

    def close(self) -> None:
        self._chain = self._stage = None


@cache
def _preload_libraries() -> None:
    """The CUDA provider does not look for CUDA and cuDNN among Python's packages unless it is told to."""
    import onnxruntime

    if hasattr(onnxruntime, "preload_dlls"):  # from 1.21 on
        with redirect_stdout(io.StringIO()) as said:  # standard output may carry the events
            onnxruntime.preload_dlls()
        if said.getvalue():
            log.info("ONNX Runtime: %s", " ".join(said.getvalue().split()))


def _run_on_gpu(session: Any, names: list[str], gpu: int, arrays: list[Any]) -> list[Any]:
    import cupy

    binding = session.io_binding()
    with cupy.cuda.Device(gpu) as device:
        for name, array in zip(names, arrays, strict=True):
            binding.bind_input(name, "cuda", gpu, array.dtype.type, array.shape, array.data.ptr)
        for output in session.get_outputs():
            binding.bind_output(output.name, "cuda", gpu)
        device.synchronize()  # ONNX Runtime has its own stream, and waits for it before it returns
        session.run_with_iobinding(binding)
        results = []
        for value in binding.get_outputs():
            memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(value.data_ptr(), 0, value, gpu), 0)
            dtype = onnx.helper.tensor_dtype_to_np_dtype(value.element_type())
            results.append(cupy.ndarray(value.shape(), dtype, memory))
    return results
