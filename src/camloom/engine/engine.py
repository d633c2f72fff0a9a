"""The engine: checks what goes in, and leaves the running to a back end."""

import logging
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from camloom.engine import choice
from camloom.engine.backend import Backend, Plan, Stage
from camloom.engine.profile import BatchProfile
from camloom.engine.transport import deliver
from camloom.errors import ArgumentError, DeviceError, ModelError, suggest
from camloom.graph import TensorSpec, exported_batch, inputs_of, load_model, make_dynamic, outputs_of
from camloom.graph.loading import ModelSource
from camloom.ops._core import checks
from camloom.ops._core.arrays import Tensor, borrow

log = logging.getLogger("camloom")
PRECISIONS = ("auto", "fp32", "fp16")


class Engine:
    """Make one with `Engine.build`. Threads may share it, and it works in a `with` block."""

    def __init__(self, plan: Plan, name: str, backend: Backend, reason: str) -> None:
        self.inputs: list[TensorSpec] = plan.inputs
        self.outputs: list[TensorSpec] = outputs_of(plan.model)
        self.batch, self.backend, self.precision = plan.batch, name, backend.precision
        self.device, self.gpu = str(plan.device), plan.device.gpu
        self.reason = reason
        self._batched = plan.batched
        self._backend: Backend | None = backend

    @classmethod
    def build(
        cls,
        model: ModelSource,
        batch: int | tuple[int, int, int] = (1, 8, 32),
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        *,
        threads: int | None = None,
        compile: bool = True,
    ) -> "Engine":
        """Prepare an ONNX file or model for every batch from min to max, applying `make_dynamic` if that is needed.

        `threads` is the number that one ONNX Runtime call may use. `compile=False` skips `torch.compile`, for a
        quick start at a lower speed. `engine.reason` says why this back end and device were chosen.
        """
        profile = BatchProfile.of(batch)
        if precision not in PRECISIONS:
            raise ArgumentError(f"precision is {precision!r}; {suggest(str(precision), PRECISIONS)}")
        if threads is not None:
            checks.integer("threads", threads, 1, 1024)
        options = list(choice.candidates(backend, device))
        graph = load_model(model)
        leading = exported_batch(graph)
        if not profile.min == profile.max == (leading or 1):
            graph, leading = make_dynamic(model), None
        inputs = inputs_of(graph)
        batched = [spec.shape[:1] == (leading,) for spec in inputs]
        passed_over: list[str] = []
        for index, (name, place) in enumerate(options):
            plan = Plan(graph, inputs, batched, profile, place, precision, threads, compile)
            try:
                if problem := choice.problem(name, place):
                    raise DeviceError(problem)
                opened = choice.backend_class(name)(plan)
            except (DeviceError, ModelError) as error:
                passed_over.append(f"{name} on {place}: {error}")
                if index + 1 == len(options):
                    raise type(error)("; ".join(passed_over)) from error
            else:
                break
        engine = cls(plan, name, opened, "; ".join(passed_over) or place.reason)
        if passed_over:
            log.warning("auto fell back to %s: %s", engine, engine.reason)
        for notice in opened.notices:
            log.warning("%s", notice)
        return engine

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs by name, of the same library and on the same device as the first input. The caller owns them."""
        tensors, batch = self._check(inputs)
        library, gpu = tensors[0].library, tensors[0].gpu
        arrays = self._open().run(tensors, batch)
        return {
            spec.name: deliver(borrow(spec.name, array), library, gpu)
            for spec, array in zip(self.outputs, arrays, strict=True)
        }

    def staged(self) -> AbstractContextManager[Stage]:
        """The pipeline's way in, without copies. The model must have one input, of a fixed size."""
        return self._open().staged()

    def _check(self, inputs: Mapping[str, Any]) -> tuple[list[Tensor], int]:
        names = [spec.name for spec in self.inputs]
        if not isinstance(inputs, Mapping) or inputs.keys() != set(names):
            given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
            raise ArgumentError(f"the inputs are {given}; the model takes a dict with the keys {names}")
        tensors = []
        sizes: set[int] = set()
        for spec, batched in zip(self.inputs, self._batched, strict=True):
            tensor = borrow(f'input "{spec.name}"', inputs[spec.name])
            floats = spec.dtype.kind == "f" and tensor.dtype.startswith("float")
            if (
                not (floats or tensor.dtype == spec.dtype)
                or len(tensor.shape) != len(spec.shape)
                or any(
                    size not in (None, tensor.shape[axis]) for axis, size in enumerate(spec.shape) if axis >= batched
                )
            ):
                raise ArgumentError(f'input "{spec.name}" is {tensor}; the model takes {spec}')
            sizes.update(tensor.shape[:batched])
            tensors.append(tensor)
        if len(sizes) > 1:
            raise ArgumentError(f"the inputs have batches of {sorted(sizes)}; they must all be the same")
        batch = sizes.pop() if sizes else self.batch.min
        if not self.batch.min <= batch <= self.batch.max:
            raise ArgumentError(
                f"the batch is {batch}, outside the engine's profile ({self.batch}); split it or build a wider engine"
            )
        return tensors, batch

    def _open(self) -> Backend:
        if self._backend is None:
            raise ModelError("the engine is closed; build another")
        return self._backend

    def close(self) -> None:
        """Give back the engine's memory now, rather than when it is collected."""
        backend, self._backend = self._backend, None
        if backend:
            backend.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __str__(self) -> str:
        sizes = f"{self.batch.min} to {self.batch.max}" if self.batch.min < self.batch.max else self.batch.max
        return f"{self.backend} on {self.device}, {self.precision}, batch {sizes}"

    def __repr__(self) -> str:
        return f"<Engine: {self}>"
