"""The back end itself: finds or builds a plan for each piece of a model, checks the whole, and runs it."""

import logging
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import onnx

from camloom.devices import Device
from camloom.engine.backends.base import Backend, Capability, GpuMemoryError, Plan, PlanSize
from camloom.engine.backends.tensorrt import cache, existing, gpu, library
from camloom.engine.backends.tensorrt.building import build
from camloom.engine.backends.tensorrt.comparison import compare
from camloom.engine.backends.tensorrt.parts import Parts
from camloom.engine.backends.tensorrt.plugin import serving
from camloom.engine.backends.tensorrt.runner import PlanRunner
from camloom.errors import DeviceError, LayerError, ModelError, one_line
from camloom.graph import outputs_of
from camloom.graph.pieces import Chain
from camloom.installing import extra_advice
from camloom.layers import registry
from camloom.runtime.arrays import Tensor, borrow
from camloom.runtime.transport import deliver

log = logging.getLogger("camloom")
OWNER = "tensorrt/"
_NEEDS_GPU = "TensorRT runs only on an NVIDIA GPU; use a cuda device, or another back end"


class TensorRT(Backend):
    name, title, modules = "tensorrt", "TensorRT", library.MODULES
    capabilities = Capability.PRECISION | Capability.PLUGINS | Capability.PLANS

    @classmethod
    def install_advice(cls, gpu: int | None) -> str:
        return extra_advice("tensorrt")

    @classmethod
    def problem(cls, gpu: int | None) -> str | None:
        return _NEEDS_GPU if gpu is None else _problem_with(gpu)

    def __init__(self, plan: Plan, loaded: tuple[gpu.Gpu, PlanRunner] | None = None) -> None:
        """`loaded` is a user's own plan, for which there is no graph to build from."""
        super().__init__(plan)
        self._library, self._lock = library.load(), threading.Lock()
        self._dtypes = [spec.dtype for spec in outputs_of(plan.model)]
        self._runners: dict[str, PlanRunner] = {}  # by the key of what each was built from
        self._between: set[str] = set()
        self._plugins: set[str] = set()
        self._chain: Any = None
        if loaded:
            self.precision = "precision as built"
            self._device, self._chain = loaded
            self._runners[""] = self._chain
            self.notices.append("the plan is unchecked, since it comes without a model to compare it with")
            return
        self._device = gpu.Gpu(index := _gpu_of(plan.device))
        name, self._capability = gpu.describe(index)
        parts = Parts(plan, self._library.has_plugins)
        self.precision, self._between, self._plugins = parts.precision, parts.between, parts.plugins
        libraries = cache.load_libraries(self._library, plan.code)
        self._machine = [str(self._library), name, str(self._capability), *libraries]
        self._reused: set[str] = set()
        try:
            self._open(plan, parts, reuse=True)
        except ModelError as error:
            if not self._reused or isinstance(error, LayerError):
                raise
            log.info("the kept plan is built again: %s", error)
            self._open(plan, parts, reuse=False)
        for key in self._runners.keys() - self._reused:  # only now, so that a refused plan is never kept
            cache.write_plan(key, self._runners[key].plan)
        known = registry.known()
        for layer in (known[name] for name in sorted(parts.between) if known[name].cuda is None):
            self.notices.append(f"{layer} has no cuda version, so it runs on the host, between TensorRT plans")

    def _open(self, plan: Plan, parts: Parts, reuse: bool) -> None:
        def open_piece(part: onnx.ModelProto) -> PlanRunner:
            piece = parts.piece(part)
            key = cache.key_of(piece.onnx, repr(piece.inputs), self.precision, *self._machine)
            data = (plan.code.get(OWNER + key) or cache.read_plan(key)) if reuse else None
            if data is None:
                log.info("building a plan with %s, which can take minutes", self._library)
                data = build(self._library, piece, self._capability)
            else:
                self._reused.add(key)
            runner = self._runners[key] = PlanRunner(self._library, self._device, data)
            runner.arrange(list(piece.inputs), piece.outputs)
            return runner

        self._reused.clear()
        try:
            with self._device.current(), serving(self._library):
                self._chain = Chain(parts.model, open_piece, self._device.placed)
            if parts.foreign:
                self.notices.append(f"the engine is unchecked, since the plugin {min(parts.foreign)} has no reference")
            else:
                self.notices += compare(plan, self.precision, self._run_on_host, f"the {self._library} engine")
        except BaseException:
            self.close()  # the traceback would keep the GPU's memory
            raise

    def _run_on_host(self, arrays: list[Any], batch: int) -> list[Any]:
        outputs = self.run([borrow("input", array) for array in arrays], batch)
        with self._explained(batch):  # a kernel's fault shows only when something waits for it
            return [deliver(borrow("output", output), "numpy", None) for output in outputs]

    def run(self, inputs: list[Tensor], batch: int) -> list[Any]:
        device = self._device
        with self._lock, self._explained(batch), device.current(inputs[0] if inputs else None):
            if self._chain is None:
                raise ModelError("the engine is closed; build another")
            arrays = [device.placed(x.native, spec.dtype) for spec, x in zip(self._inputs, inputs, strict=True)]
            return [x.astype(dtype, copy=False) for x, dtype in zip(self._chain(arrays), self._dtypes, strict=True)]

    @contextmanager
    def _explained(self, batch: int) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise GpuMemoryError(f"the GPU is out of memory at batch {batch}; use a smaller batch") from None
        except RuntimeError as error:  # CUDA's, through CuPy
            raise ModelError(
                f"{self._library} failed at batch {batch}: {one_line(error)}; run camloom check on the model's layers"
            ) from error

    def code(self) -> dict[str, bytes]:
        return {OWNER + key: runner.plan for key, runner in self._runners.items()}

    @classmethod
    def is_plan(cls, path: Path) -> bool:
        return existing.is_plan(path)

    @classmethod
    def open_plan(
        cls, data: bytes, name: str, device: Device, code: Mapping[str, bytes], size: PlanSize
    ) -> tuple[Plan, Backend]:
        place = gpu.Gpu(_gpu_of(device))
        plan, runner = existing.load(data, name, device, place, code, size)
        return plan, cls(plan, (place, runner))

    @classmethod
    def build_plan(cls, plan: Plan) -> bytes:
        """TensorRT builds it on the current GPU. TensorRT-RTX needs none."""
        found = library.load()
        parts = Parts(plan, found.has_plugins)
        _check_exportable(parts.between, parts.plugins)
        cache.load_libraries(found, plan.code)
        with serving(found):
            return build(found, parts.piece(parts.model))

    def export_plan(self) -> bytes:
        _check_exportable(self._between, self._plugins)
        (runner,) = self._runners.values()
        return runner.plan

    def close(self) -> None:
        with self._lock, self._device.current():
            self._chain = self._stage = None
            while self._runners:
                self._runners.popitem()[1].close()


def _problem_with(index: int) -> str | None:
    try:
        found = library.load()
    except DeviceError as error:
        return str(error)
    if found.is_rtx:
        name, capability = gpu.describe(index)
        served = [int(x[2:]) for x in found.trt.ComputeCapability.__members__ if x.startswith("SM")]
        if capability not in served and capability < max(served):  # it may compile for a newer one as it loads
            return f"{found} does not run on the {name}; {extra_advice('tensorrt')}"
    return None


def _gpu_of(device: Device) -> int:
    if device.gpu is None:
        raise DeviceError(_NEEDS_GPU)
    return device.gpu


def _check_exportable(between: set[str], plugins: set[str]) -> None:
    if between:
        raise ModelError(
            f'the layer "{min(between)}" runs outside TensorRT, so the engine is in pieces and has no single plan; '
            "give the layer an expression, or save the engine as a .loom file"
        )
    if plugins:
        log.warning(
            "the plan runs %s through camloom's Python plugin, so only Engine.load can open it, once the layers are "
            "imported; for DeepStream, Triton or trtexec, give each an expression",
            ", ".join(f'"{name}"' for name in sorted(plugins)),
        )
