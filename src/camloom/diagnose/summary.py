"""What a model or an engine file holds. Nothing in an engine file is run."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import onnx

from camloom.engine.choice import BACKENDS
from camloom.engine.file import is_engine_file, read_file
from camloom.errors import ModelError
from camloom.graph import exported_batch, inputs_of, load_model, make_dynamic, outputs_of
from camloom.graph.dynamic.stand_ins import UNCHECKED
from camloom.graph.opsets import opset_of
from camloom.graph.walk import constants_of, tensors_in
from camloom.layers import registry
from camloom.layers.nodes import custom_nodes, signature_for

Row = tuple[str, str]


def summary(path: str) -> Iterator[Row]:
    """Labelled lines, the quick ones first."""
    if not is_engine_file(path):
        model = load_model(path)
        producer = f"{model.producer_name} {model.producer_version}".strip()
        yield "model", f"ONNX opset {opset_of(model)}, from {producer or 'an unknown tool'}"
        yield from _graph(model, {})
        yield "batch", _batch(model, path)
        yield from _coverage(model)
        return
    contents = read_file(Path(path))
    manifest, choices = contents.manifest, contents.manifest.choices
    yield "engine", f"format {manifest.format}, written by camloom {manifest.camloom}; its checksums match"
    yield "batch", f"{choices.batch}{' (static)' * (choices.batch.min == choices.batch.max)}"
    yield "built for", f"backend {choices.backend}, device {choices.device}, precision {choices.precision}"
    yield from _graph(contents.model, manifest.layers)
    yield "code", f"{', '.join(contents.withheld)}; used only if trusted" if contents.withheld else "none"


def _graph(model: onnx.ModelProto, modules: dict[str, str]) -> Iterator[Row]:
    yield from (("input", str(spec)) for spec in inputs_of(model))
    yield from (("output", str(spec)) for spec in outputs_of(model))
    counts = Counter(node.op_type for node in model.graph.node)
    yield "nodes", f"{counts.total()}: {', '.join(f'{name} {count}' for name, count in counts.most_common())}"
    sizes: Counter[str] = Counter()
    for tensor in tensors_in(model.graph):
        sizes[onnx.TensorProto.DataType.Name(tensor.data_type).lower()] += math.prod(tensor.dims)
    if sizes:
        kind = sizes.most_common(1)[0][0]
        yield "weights", f"{sizes.total():,}, mostly {'float32' if kind == 'float' else kind}"
    constants = constants_of(model.graph)
    for name, node in {node.op_type: node for node in custom_nodes(model)}.items():
        origin = f" (from {modules[name]})" if name in modules else ""
        absent = f"not registered; pass --layers with a layer of this name that takes {signature_for(node, constants)}"
        yield "layer", f"{name}{origin}: {'registered' if name in registry.known() else absent}"
    yield from (("unchecked", entry.value) for entry in model.metadata_props if entry.key == UNCHECKED)


def _batch(model: onnx.ModelProto, path: str) -> str:
    fixed = exported_batch(model)
    try:
        result = make_dynamic(path)
    except ModelError as error:
        return f"{f'fixed at {fixed}' if fixed else 'declared free, but it is not'}: {error}"
    doubt = ", unchecked for its custom nodes" * any(entry.key == UNCHECKED for entry in result.metadata_props)
    return (f"fixed at {fixed}; camloom dynamic and camloom build can free it" if fixed else "free") + doubt


def _coverage(model: onnx.ModelProto) -> Iterator[Row]:
    custom = {node.op_type for node in custom_nodes(model)}
    for backend in BACKENDS.values():
        if backend.is_installed() and (missing := backend.missing_operators(model)) is not None:
            lacking = [name for name in missing if name.rpartition(".")[2] not in custom]
            yield backend.name, f"lacks {', '.join(lacking)}" if lacking else "has all of its operators"
