"""Running a model, or a part of one, on the CPU without a word on stderr."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence

import onnx

from camloom.errors import one_line
from camloom.graph.dynamic.layout import Array
from camloom.graph.walk import needed_for, reads_of

Feeds = dict[str, Array]

_ONLY_FATAL = 4
# More threads take longer to start than these few short runs gain from them.
_MOST_THREADS = 4
# A status code, or a C++ file and function, which would push the reason off the end of a one-line message.
_NOISE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S+\.(?:cc|h):\d+ [^(]*\([^()]*\)(?: const)? ")


class RunFailure(Exception):
    """ONNX Runtime refused a model or its inputs."""


class Session:
    def __init__(self, model: onnx.ModelProto, *, optimize: bool = True) -> None:
        import onnxruntime as ort

        options = ort.SessionOptions()
        options.log_severity_level = _ONLY_FATAL
        options.intra_op_num_threads = min(_MOST_THREADS, _usable_cores())
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # A memory pattern is one more block the size of all activations, for each batch size.
        options.enable_mem_pattern = False
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            # This order runs Shape nodes at once, so that they keep no activation alive.
            options.execution_order = ort.ExecutionOrder.PRIORITY_BASED
        self._run_options = ort.RunOptions()
        self._run_options.log_severity_level = _ONLY_FATAL
        self._inputs = [value.name for value in model.graph.input]
        self._outputs = [value.name for value in model.graph.output]
        try:
            self._session = ort.InferenceSession(
                model.SerializeToString(), options, providers=["CPUExecutionProvider"], enable_fallback=0
            )
        except Exception as error:  # ONNX Runtime's exceptions share no base class.
            raise RunFailure(_without_source_location(error)) from None

    def run(self, feeds: Mapping[str, Array]) -> Feeds:
        try:
            results = self._session.run(self._outputs, {name: feeds[name] for name in self._inputs}, self._run_options)
        except Exception as error:
            raise RunFailure(_without_source_location(error)) from None
        return dict(zip(self._outputs, results, strict=True))


def part_of(
    model: onnx.ModelProto,
    outputs: Iterable[str],
    nodes: Sequence[onnx.NodeProto] | None = None,
    inputs: Sequence[onnx.ValueInfoProto] | None = None,
) -> onnx.ModelProto:
    """A model that computes just these values, with no claim about their types or shapes."""
    names = list(dict.fromkeys(outputs))
    kept = needed_for(names, model.graph.node if nodes is None else nodes)
    used = {name for node in kept for name in reads_of(node)}.union(names)
    part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    part.graph.name = "part"
    part.graph.node.extend(kept)
    part.graph.input.extend(model.graph.input if inputs is None else inputs)
    part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    part.graph.initializer.extend(tensor for tensor in model.graph.initializer if tensor.name in used)
    part.graph.sparse_initializer.extend(model.graph.sparse_initializer)
    return part


def _without_source_location(error: Exception) -> str:
    return one_line(RunFailure(_NOISE.sub("", str(error))))


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
