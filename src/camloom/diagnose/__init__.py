"""Finding out what is wrong, and saying it."""

from typing import Any

from camloom.diagnose.report import Finding, Report
from camloom.layers import Layer

__all__ = ["Finding", "Report", "check"]


def check(subject: Any, /, *examples: Any, **options: Any) -> Report:
    """Compare a layer's versions with its reference, or a model's back end with float32 ONNX Runtime.

    A layer takes the arguments of a call, and `batch`, `device` and `tolerance` unless it has attributes of those
    names. A model takes `backend`, `device`, `precision`, `batch`, `video` and more: see docs/checking.md.
    `report.ok` is true only if everything ran and is right, and `str(report)` says what is wrong or did not run.
    """
    if isinstance(subject, Layer):
        from camloom.diagnose.layer import OPTIONS, check_layer

        own = {*subject.parameters.tensors, *subject.parameters.attributes}
        ours = {name: options.pop(name) for name in OPTIONS if name in options and name not in own}
        return check_layer(subject, examples, options, **ours)
    from camloom.diagnose.model import check_model

    return check_model(subject, examples[0] if len(examples) == 1 else examples or None, **options)
