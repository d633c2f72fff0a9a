"""The engine: checks what goes in, and leaves the running to a back end."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Literal

import onnx
from msgspec import structs

from camloom.engine import plugins as libraries
from camloom.engine.backends.base import Backend, Capability, PlanSize, Stage, plugins_in
from camloom.engine.choice import Choices, candidates, names_with, problem
from camloom.engine.file import FORMAT, Contents, Manifest, read_file, write_file
from camloom.engine.opening import OpenedBackend, open_first, plan_for, prepared, require_layers
from camloom.engine.profile import BatchProfile
from camloom.errors import ArgumentError, DeviceError, ModelError, quoted
from camloom.files import saving
from camloom.graph import TensorSpec, load_model, outputs_of
from camloom.graph.loading import ModelSource, describe_source, layers_of
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes
from camloom.runtime import checks
from camloom.runtime.arrays import Tensor, borrow
from camloom.runtime.transport import deliver
from camloom.version import __version__

log = logging.getLogger("camloom")
PathLike = str | os.PathLike[str]


class Engine:
    """Make one with `Engine.build` or `Engine.load`. Threads may share it, and it works in a `with` block."""

    def __init__(self, opened: OpenedBackend | None = None, choices: Choices | None = None, *_: Any, **__: Any) -> None:
        if not isinstance(opened, OpenedBackend):
            raise ArgumentError('Engine(...) makes no engine; use Engine.build("model.onnx") or Engine.load("x.loom")')
        plan, backend, self.reason = opened
        self.backend, self.capabilities = backend.name, backend.capabilities
        self.inputs: list[TensorSpec] = plan.inputs
        self.outputs: list[TensorSpec] = outputs_of(plan.model)
        self.batch, self.precision = plan.batch, backend.precision
        self.device, self.gpu = str(plan.device), plan.device.gpu
        self._plan, self._choices = plan, choices
        known = registry.known()
        self.layers = {x.op_type: known[x.op_type] for x in custom_nodes(plan.model) if x.op_type in known}
        self.graph, self.batched = plan.model, plan.batched
        self.batch_axes = {  # of the inputs that hold the batch
            spec.name: 0 if leads else spec.dim_names.index("batch")
            for spec, leads in zip(plan.inputs, plan.batched, strict=True)
            if leads or "batch" in spec.dim_names
        }
        self._backend: Backend | None = backend
        for notice in backend.notices:
            log.warning("%s", notice)

    @classmethod
    def build(
        cls,
        model: ModelSource,
        batch: int | tuple[int, int, int] = (1, 8, 32),
        backend: str = "auto",
        device: str = "auto",
        precision: str = "auto",
        *,
        input_size: int | tuple[int, int] | None = None,
        inline: bool = True,
        plugins: Iterable[PathLike] = (),
        threads: int | None = None,
        compile: bool = True,
        wait: bool = True,
    ) -> "Engine":
        """Prepare an ONNX file, model or `Network` for every batch from min to max, making it dynamic if need be.

        `input_size` is a new (height, width) for a fully convolutional model. `inline=False` runs layers by their
        kernels even if they have an expression. `plugins` are TensorRT plugin libraries. `threads` is the number
        that one ONNX Runtime call may use. `compile=False` skips `torch.compile`, for a quick start at a lower
        speed. With `wait=False` it starts in that way too, and the compiled model takes over when it is ready.
        `engine.reason` says why this back end and device were chosen.
        """
        choices = Choices(BatchProfile.of(batch), backend, device, precision, bool(compile))
        options, code = list(candidates(backend, device)), libraries.read(plugins, backend)
        with registry.preferring(layers_of(model)):
            graph = load_model(model)
            require_layers(graph, choices)
            graph = prepared(graph, describe_source(model), choices, input_size, inline)
            opened = open_first(plan_for(graph, choices, _threads(threads), code, wait), options, backend == "auto")
            engine = cls(opened, choices)
        if engine.batch.min == engine.batch.max:
            log.warning(
                "the engine is static: it takes only a batch of %d, since min and max are equal", engine.batch.max
            )
        return engine

    @classmethod
    def load(
        cls,
        path: PathLike,
        backend: str | None = None,
        device: str | None = None,
        precision: str | None = None,
        *,
        trust: bool = False,
        input_size: int | tuple[int, int] | Literal["auto"] | None = None,
        plugins: Iterable[PathLike] = (),
        threads: int | None = None,
        compile: bool | None = None,
        wait: bool = True,
    ) -> "Engine":
        """Open a .loom file with the choices that it was built with, but for those given here.

        Where a stored choice cannot be had on this machine, `auto` takes over, with a warning. Compiled code in the
        file is used only with `trust=True`; otherwise the engine is rebuilt from the graph. A TensorRT plan, which
        is nothing but code, opens too if it is trusted. `input_size` fixes a plan's free height and width; "auto"
        takes those of its metadata, or else of its profile's opt shape.
        """
        if not isinstance(path, str | os.PathLike):
            raise ArgumentError(f"path is {quoted(path)}; give the path of a .loom file")
        if libraries.is_plan(Path(path)):
            size = _plan_size(input_size)
            return cls(libraries.open_plan(Path(path), backend, device, plugins, trust is True, size), None)
        if input_size not in (None, "auto"):
            raise ArgumentError(f'input_size is for a TensorRT plan, and "{path}" is none; give it to Engine.build')
        contents = read_file(Path(path), trust is True)
        asked = {"backend": backend, "device": device, "precision": precision, "compile": compile}
        given = {name: value for name, value in asked.items() if value is not None}
        choices = _attainable(contents.manifest.choices, given)
        code = {**contents.code, **libraries.read(plugins, choices.backend)}
        libraries.require_trusted(contents, code, path)
        require_layers(contents.model, choices, contents.manifest.layers)
        if contents.withheld:
            log.info("the engine is rebuilt from its graph, since the file's compiled code was not trusted")
        plan = plan_for(contents.model, choices, _threads(threads), code, wait)
        return cls(
            open_first(plan, list(candidates(choices.backend, choices.device)), choices.backend == "auto"), choices
        )

    def save(self, path: PathLike) -> None:
        """Write a .loom file, which opens on any machine: the graph, the choices, and any compiled code."""
        if self._choices is None:
            raise ModelError("the engine came from a TensorRT plan, so it has no graph to save; use export_plan")
        code = {**plugins_in(self._plan.code), **self._open().code()}
        manifest = Manifest(FORMAT, __version__, self._choices, {name: x.__module__ for name, x in self.layers.items()})
        write_file(Path(path), Contents(manifest, self.graph, code))

    def export_plan(self, path: PathLike) -> None:
        """Write the tensorrt back end's plain plan, for DeepStream, Triton or trtexec."""
        if Capability.PLANS not in self.capabilities:
            able = names_with(Capability.PLANS)[0]
            raise ModelError(f'the engine runs on {self.backend}, so it has no plan; build it with backend="{able}"')
        plan = self._open().export_plan()
        with saving(Path(path), "the plan") as partial:
            partial.write_bytes(plan)

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Outputs by name, of the same library and on the same device as the first input. The caller owns them."""
        tensors, batch = self._check(inputs)
        library, gpu = tensors[0].library, tensors[0].gpu
        arrays = self._open().run(tensors, batch)
        return {
            spec.name: deliver(borrow(spec.name, array), library, gpu)
            for spec, array in zip(self.outputs, arrays, strict=True)
        }

    def wait(self, timeout_s: float | None = None) -> bool:
        """Until a model that was opened with `wait=False` is compiled. False if the time is up first."""
        return self._open().wait(timeout_s)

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
        for spec, batched in zip(self.inputs, self.batched, strict=True):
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
            if spec.name in self.batch_axes:
                sizes.add(tensor.shape[self.batch_axes[spec.name]])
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
        self.layers = {}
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


def engine_for(
    graph: onnx.ModelProto, choices: Choices, threads: int | None = None, plugins: Iterable[PathLike] = ()
) -> Engine:
    """An engine for a graph as it is, with no rewrite and no notice."""
    code = libraries.read(plugins, choices.backend)
    require_layers(graph, choices)
    options = list(candidates(choices.backend, choices.device))
    return Engine(open_first(plan_for(graph, choices, threads, code), options, False), choices)


def _plan_size(size: Any) -> PlanSize:
    return size if size in (None, "auto") else checks.pair("input_size", size, 1, 1 << 15)


def _threads(threads: int | None) -> int | None:
    return None if threads is None else checks.integer("threads", threads, 1, 1024)


def _attainable(stored: Choices, given: dict[str, Any]) -> Choices:
    """A file's choices are preferences. Those of the caller, as in `build`, are had or are an error."""
    wanted = structs.replace(stored, **given)
    fallback = Choices(stored.batch, **{"compile": stored.compile, **given})
    if wanted == fallback:
        return wanted
    try:
        options = list(candidates(wanted.backend, wanted.device))
        problems = [problem(name, place) for name, place in options]
    except DeviceError as error:
        options, problems = [], [str(error)]
    if all(problems):
        log.warning(
            "the engine was built for %s on %s, so auto takes over: %s", stored.backend, stored.device, problems[0]
        )
        return fallback
    usable = next(name for (name, _), trouble in zip(options, problems, strict=True) if not trouble)
    # A back end that keeps a model's own precision cannot give the one that was asked of another.
    converts = usable in names_with(Capability.PRECISION)
    return wanted if converts else structs.replace(wanted, precision=fallback.precision)
