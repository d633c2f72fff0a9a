"""Bringing a model to another operator set, such as the one that a `Network` writes."""

import onnx
import onnx.parser
import onnx.version_converter

from camloom.errors import ModelError, one_line
from camloom.graph.functions import inlined
from camloom.graph.walk import in_running_order, set_nodes
from camloom.layers.nodes import DOMAIN, STANDARD_DOMAINS, custom_nodes

OPSET = 18
IR_VERSION = 8


def opset_of(model: onnx.ModelProto) -> int:
    return max((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), default=OPSET)


def import_domains(model: onnx.ModelProto) -> None:
    """Exporters and graph editors often leave a custom node's domain undeclared."""
    declared = {*STANDARD_DOMAINS, *(entry.domain for entry in model.opset_import)}
    for domain in sorted({node.domain for node in model.graph.node} - declared):
        model.opset_import.add(domain=domain, version=1)


def upgraded(model: onnx.ModelProto, subject: str) -> onnx.ModelProto:
    """The model at OPSET or later, with its own functions inlined and its nodes in order. `model` is used up."""
    opset = opset_of(model)
    try:
        model = converted(model, max(opset, OPSET))
    except ConversionError as error:
        raise ModelError(
            f"{subject} cannot be raised from opset {opset} to {OPSET}: {error}; export it again at {OPSET} or later"
        ) from None
    model.ir_version = max(model.ir_version, IR_VERSION)
    return model


class ConversionError(Exception):
    """ONNX's converter cannot take the model to that opset."""


def converted(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model = inlined(model)
    set_nodes(model.graph, in_running_order(model.graph.node))
    domains = {node.output[0]: node.domain for node in custom_nodes(model)}
    for node in custom_nodes(model):
        node.domain = node.domain or DOMAIN  # the converter stops at a stranger in the standard domain
    import_domains(model)
    if opset_of(model) != opset:
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except Exception as error:  # of several unrelated types
            raise ConversionError(one_line(Exception(str(error).rpartition("failed: ")[2]))) from None
    for node in model.graph.node:
        if domains.get(node.output[0]) == "":
            node.ClearField("domain")
    return model
