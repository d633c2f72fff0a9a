"""Checking a layer: every version against the reference. `guards` and `patterns` turn a mismatch into a cause."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from camloom.devices import choose_device
from camloom.diagnose.layer.cases import Cases
from camloom.diagnose.layer.child import check_in_child
from camloom.diagnose.layer.versions import check_cpu, check_engine, check_expression
from camloom.diagnose.report import Finding, Report
from camloom.engine import BatchProfile, Capability
from camloom.engine.choice import names_with
from camloom.errors import ArgumentError, DeviceError, LayerError, one_line, quoted
from camloom.layers import Layer
from camloom.layers.call import Call, borrowed
from camloom.layers.kernel import Launcher
from camloom.runtime import checks
from camloom.runtime.transport import deliver

OPTIONS = ("batch", "device", "tolerance")
_ANY_ARCHITECTURE = "80"


def check_layer(
    layer: Layer,
    examples: Sequence[Any],
    keywords: Mapping[str, Any],
    batch: Any = (1, 8, 32),
    device: str = "auto",
    tolerance: float | None = None,
) -> Report:
    """`examples` and `keywords` are those of a call of the layer."""
    arrays, given = layer.parameters.bind(examples, keywords)
    if isinstance(arrays[0], tuple) and all(isinstance(size, int) for size in arrays[0]):
        raise ArgumentError(
            f"the example is {quoted(arrays[0])}, which looks like a shape; give an array, such as np.random.randn(...)"
        )
    call = Call(layer, layer.parameters.settle(given))
    names = layer.parameters.tensors
    tensors = [np.array(deliver(borrowed(*each), "numpy", None), order="C") for each in zip(names, arrays, strict=True)]
    if not tensors[0].ndim or not all(tensor.size for tensor in tensors):
        raise ArgumentError(
            f"the example is {list(tensors[0].shape)}; it needs a batch axis, and no array may be empty"
        )
    profile, place = BatchProfile.of(batch), choose_device(device)
    tolerance = None if tolerance is None else checks.number("tolerance", tolerance, 0, 1)

    report = Report(str(layer))
    try:
        cases = Cases(call, tensors, profile, tolerance)
    except LayerError as error:
        return Report(str(layer), [Finding("error", "reference", str(error))])
    report.notes += cases.notes
    report.extend(check_cpu(cases))
    if layer.expression:
        report.extend(check_expression(cases))
    for inline in (False, True)[: 1 + bool(layer.expression)] if not report.findings else ():
        report.extend(check_engine(cases, names_with(Capability.AUTO_ON_CPU)[0], "cpu", inline))
    if layer.cuda and place.gpu is not None:
        report.extend(check_in_child(cases, place.gpu, with_engine=not report.findings))
    elif layer.cuda:
        why = "the device is cpu" if device == "cpu" else place.reason
        report.unchecked.append(f"the cuda version was NOT run: {why}; check it on a GPU")
        if isinstance(layer.cuda, Launcher):
            report.extend(_compiles(layer.cuda, cases))
    return report


def _compiles(kernel: Launcher, cases: Cases) -> Report:
    try:
        kernel.rehearse(cases.all[0].tensors, cases.call.layer.packed(cases.all[0].answers[0]), cases.call.attributes)
        from camloom.layers.launch import compile_kernel

        compile_kernel(kernel, cases.all[0].tensors[0].dtype.name, _ANY_ARCHITECTURE)
    except LayerError as error:
        return Report("cuda", [Finding("error", "cuda", str(error))])
    except (DeviceError, ImportError, OSError, RuntimeError) as error:  # no CuPy, or no NVRTC
        return Report("cuda", notes=[f"the cuda source was not compiled either: {one_line(error, 300)}"])
    return Report("cuda", notes=["the cuda source compiles"])
