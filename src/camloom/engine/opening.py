"""From a model to a running back end: the rewrites that a profile needs, and the first back end that takes it."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import onnx

from camloom.devices import Device
from camloom.engine import cache, choice
from camloom.engine.backends.base import Backend, Capability, GpuMemoryError, Plan
from camloom.engine.choice import Choices
from camloom.errors import DeviceError, LayerError, ModelError
from camloom.files import cache_dir
from camloom.graph import TensorSpec, exported_batch, inputs_of
from camloom.graph.dynamic.convert import dynamic_copy
from camloom.graph.dynamic.resizing import with_input_size
from camloom.graph.exports.quantised import dequantised
from camloom.graph.exports.suppression import suppresses_any_batch
from camloom.graph.functions import inlined
from camloom.graph.network import inline_layers
from camloom.layers import registry
from camloom.layers.nodes import call_of, custom_nodes, missing_layer

log = logging.getLogger("camloom")


class OpenedBackend(NamedTuple):
    plan: Plan
    backend: Backend
    reason: str


def prepared(model: onnx.ModelProto, subject: str, choices: Choices, input_size: Any, inline: bool) -> onnx.ModelProto:
    """The graph that an engine runs and saves. `model` is used up."""
    model = inlined(model)
    if _goes_to_gpu(choices):
        model = dequantised(model)
    if input_size is not None:
        model = with_input_size(model, input_size, subject)
    if inline:
        model = inline_layers(model)
    if choices.batch.min == choices.batch.max == (exported_batch(model) or 1) or suppresses_any_batch(model):
        return model
    if custom_nodes(model):  # whose layers may have changed
        return dynamic_copy(model, subject)
    code = cache.source_digest(Path(__file__).parents[1] / "graph"), onnx.__version__
    key = hashlib.sha256(repr(code).encode() + model.SerializeToString(deterministic=True)).hexdigest()
    if kept := cache.read(path := cache_dir() / "graphs" / f"{key[:32]}.graph"):
        return onnx.load_from_string(bytes(kept))
    cache.keep(path, (model := dynamic_copy(model, subject)).SerializeToString())
    return model


def _goes_to_gpu(choices: Choices) -> bool:
    """To a back end that chooses the precision itself."""
    options = choice.candidates(choices.backend, choices.device)
    name, device = next((option for option in options if not choice.problem(*option)), ("", Device(None)))
    return device.gpu is not None and name in choice.names_with(Capability.PRECISION)


def require_layers(model: onnx.ModelProto, choices: Choices, modules: Mapping[str, str] | None = None) -> None:
    """A custom node needs a layer, unless the back end may have a plugin for it."""
    for node in custom_nodes(model):
        if node.op_type in registry.known():
            call_of(node)
        elif choices.backend not in choice.names_with(Capability.PLUGINS) or node.op_type in (modules or {}):
            raise missing_layer(node.op_type, (modules or {}).get(node.op_type))


def plan_for(
    model: onnx.ModelProto, choices: Choices, threads: int | None, code: Mapping[str, bytes], waits: bool = True
) -> Plan:
    inputs, leading = inputs_of(model), exported_batch(model)
    if any(spec.dim_names[:1] == ("batch",) for spec in inputs):  # as make_dynamic leaves them
        leading = None
    # A recurrent state holds the batch on axis 1, and its first axis may be free too.
    batched = [spec.shape[:1] == (leading,) and not (leading is None and _is_batch_later(spec)) for spec in inputs]
    if leading and not choices.batch.min == choices.batch.max == leading:
        raise ModelError(f"the graph has a fixed batch of {leading}, but the profile is {choices.batch}")
    return Plan(
        model, inputs, batched, choices.batch, Device(None), choices.precision, threads, choices.compile, code, waits
    )


def _is_batch_later(spec: TensorSpec) -> bool:
    return "batch" in spec.dim_names and spec.dim_names[0] != "batch"


def open_first(plan: Plan, options: Sequence[tuple[str, Device]], automatic: bool) -> OpenedBackend:
    passed_over: list[str] = []
    for index, (name, place) in enumerate(options):
        plan = replace(plan, device=place)
        try:
            if problem := choice.problem(name, place):
                raise DeviceError(problem)
            backend = choice.BACKENDS[name](plan)
        except LayerError:
            raise  # a fault in the user's code, which another back end would only hide
        except (DeviceError, ModelError) as error:
            if isinstance(error, GpuMemoryError) and plan.batch.max > plan.batch.min:
                raise  # a smaller batch on the GPU is far faster than any on the CPU
            passed_over.append(f"{name} on {place}: {error}")
            if index + 1 == len(options):
                raise type(error)("; ".join(passed_over)) from error
        else:
            break
    reason = "; ".join(passed_over) or place.reason
    if passed_over:
        log.warning("auto fell back to %s on %s: %s", name, place, reason)
    if automatic and place.gpu is not None:
        for other in choice.BACKENDS.values():
            if Capability.AUTO_ON_GPU not in other.capabilities and other.is_installed():
                reason += f"; {other.title} is installed, but is used only if you ask for the {other.name} back end"
    return OpenedBackend(plan, backend, reason)
