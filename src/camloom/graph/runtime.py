"""Running a model, or a part of one, on the CPU without a word on stderr."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import onnx
from numpy.typing import NDArray

from camloom.devices import cpu_count
from camloom.errors import one_line
from camloom.graph.pieces import Chain, Run

Feeds = dict[str, NDArray[Any]]

_ONLY_FATAL = 4
# More threads take longer to start than these few short runs gain from them.
_MOST_THREADS = 4
# A status code, or a C++ file and function, which would push the reason off the end of a one-line message.
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ [^(]*\([^()]*\)(?: const)? ")


class RunFailure(Exception):
    """ONNX Runtime or a layer refused a model or its inputs."""


class MissingOperator(RunFailure):
    """ONNX Runtime has no CPU kernel for an operator in these types."""


class CpuSession:
    """Layers run between its pieces, in their cpu versions."""

    def __init__(self, model: onnx.ModelProto, *, optimize: bool = True) -> None:
        self._inputs = [value.name for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]
        self._chain = Chain(model, partial(_open, optimize=optimize))

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> Feeds:
        try:
            results = self._chain([feeds[name] for name in self._inputs])
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            raise RunFailure(_without_source_location(error)) from error
        return dict(zip(self._outputs, results, strict=True))


def _open(model: onnx.ModelProto, optimize: bool) -> Run:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.log_severity_level = _ONLY_FATAL
    options.intra_op_num_threads = min(_MOST_THREADS, cpu_count())
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A memory pattern is one more block the size of all activations, for each batch size.
    options.enable_mem_pattern = False
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        # This order runs Shape nodes at once, so that they keep no activation alive.
        options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    quiet = ort.RunOptions()
    quiet.log_severity_level = _ONLY_FATAL
    names = [value.name for value in model.graph.input]
    try:
        session = ort.InferenceSession(
            model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
        )
    except ort.capi.onnxruntime_pybind11_state.NotImplemented as error:
        raise MissingOperator(_without_source_location(error)) from None
    except Exception as error:
        raise RunFailure(_without_source_location(error)) from None
    return lambda arrays: session.run(None, dict(zip(names, arrays, strict=True)), quiet)


def _without_source_location(error: Exception) -> str:
    return one_line(RunFailure(_NOISE.sub("", str(error))))
