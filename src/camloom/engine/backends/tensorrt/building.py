"""From ONNX to a plan. The network is strongly typed, so its precision is the graph's."""

from typing import Any, NamedTuple

from camloom.engine.backends.tensorrt.library import Library
from camloom.errors import LayerError, ModelError, one_line

Sizes = tuple[int, ...]


class Piece(NamedTuple):
    """What one plan is built from."""

    onnx: bytes
    inputs: dict[str, tuple[Sizes, ...]]  # each one's shape at the min, opt and max batch
    outputs: list[str]


def build(library: Library, piece: Piece, capability: int | None = None) -> bytes:
    """TensorRT builds for the current GPU. TensorRT-RTX needs none: it builds for `capability`, or its usual cards."""
    trt = library.trt
    builder = library.start(trt.Builder)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, library.logger)  # it owns the weights, so it must outlive the build
    if not parser.parse(piece.onnx):
        raise _parse_failure(library, parser)
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # what the graph leaves in float32 needs all its digits
    if library.is_rtx and (target := getattr(trt.ComputeCapability, f"SM{capability}", None)):
        config.num_compute_capabilities = 1
        config.set_compute_capability(target, 0)
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            raise ModelError(
                f'the values of "{tensor.name}" decide a shape, which the tensorrt back end cannot plan for; '
                "make it a constant, or use the torch back end"
            )
    if ranges := {name: shapes for name, shapes in piece.inputs.items() if shapes[0] != shapes[-1]}:
        profile = builder.create_optimization_profile()
        for name, shapes in ranges.items():
            profile.set_shape(name, *shapes)
        config.add_optimization_profile(profile)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise library.failure("cannot build the model", "use the torch back end")
    return bytes(plan)


def _parse_failure(library: Library, parser: Any) -> Exception:
    noted = library.failure("cannot read the model", "use the torch back end")
    if isinstance(noted, LayerError) or not parser.num_errors:
        return noted
    error = parser.get_error(0)
    operator, reason = error.node_operator(), one_line(Exception(error.desc()))
    if "Plugin not found" in reason:
        return LayerError(
            f'{library} has no operator or plugin "{operator}"; give its library with plugins=, '
            "import the module that defines it as a layer, or use the torch back end"
        )
    subject = f"the model's {operator} node" if operator else "the model"
    return ModelError(f"{library} cannot read {subject}: {reason}; use the torch back end")
