"""Bringing a model up to the operator set that a `Network` writes."""

import onnx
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
    model = inlined(model)
    set_nodes(model.graph, in_running_order(model.graph.node))
    domains = {node.output[0]: node.domain for node in custom_nodes(model)}
    for node in custom_nodes(model):
        node.domain = node.domain or DOMAIN  # the converter stops at a stranger in the standard domain
    import_domains(model)
    if opset_of(model) < OPSET:
        try:
            model = onnx.version_converter.convert_version(model, OPSET)
        except Exception as error:  # of several unrelated types
            raise ModelError(
                f"{subject} cannot be raised from opset {opset_of(model)} to {OPSET}: {one_line(error)}; "
                f"export it again at {OPSET} or later"
            ) from None
    for node in model.graph.node:
        if domains.get(node.output[0]) == "":
            node.ClearField("domain")
    model.ir_version = max(model.ir_version, IR_VERSION)
    return model
