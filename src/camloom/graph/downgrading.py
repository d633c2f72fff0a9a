"""Bringing a model that is newer than the installed ONNX Runtime down to what that knows."""

import logging
from functools import cache
from itertools import count

import onnx
import onnx.parser

from camloom.errors import ModelError
from camloom.graph.opsets import IR_VERSION, OPSET, ConversionError, converted, opset_of
from camloom.graph.runtime import CpuSession, RunFailure

log = logging.getLogger("camloom")
_FAR_FUTURE = 64


def for_runtime(model: onnx.ModelProto, subject: str) -> onnx.ModelProto:
    """The model at an opset and an IR version that the installed ONNX Runtime knows. `model` is used up."""
    opset = opset_of(model)
    if opset > OPSET and opset > (newest := newest_opset()):
        refusal = f"{subject} has opset {opset}, and the installed ONNX Runtime knows opsets up to {newest}"
        advice = f"export it again at {newest} or lower, as with opset_version={OPSET} in torch.onnx.export"
        if opset > onnx.defs.onnx_opset_version():  # so what its operators mean is unknown
            raise ModelError(f"{refusal}; {advice}")
        try:
            model = converted(model, newest)
        except ConversionError as error:
            raise ModelError(f"{refusal}, to which it cannot be converted ({error}); {advice}") from None
        log.info("%s has opset %d, and is converted to %d for the installed ONNX Runtime", subject, opset, newest)
    if model.ir_version > IR_VERSION:  # later versions add types and annotations, and change nothing
        model.ir_version = min(model.ir_version, _newest_ir_version())
    return model


@cache
def newest_opset() -> int:
    """ONNX Runtime has no call that tells."""
    return next(version for version in count(OPSET) if not _loads(version + 1, IR_VERSION))


@cache
def _newest_ir_version() -> int:
    return next(version for version in count(IR_VERSION) if not _loads(OPSET, version + 1))


def _loads(opset: int, ir_version: int) -> bool:
    if max(opset, ir_version) > _FAR_FUTURE:  # it can be told not to check
        return False
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    try:
        CpuSession(onnx.parser.parse_model(header + "same (float[1] x) => (float[1] y) { y = Identity(x) }"))
    except RunFailure:
        return False
    return True
