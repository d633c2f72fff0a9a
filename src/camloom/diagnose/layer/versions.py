"""Trying one version on every case, and the versions that need no GPU."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from camloom.diagnose.layer import guards
from camloom.diagnose.layer.cases import Case, Cases
from camloom.diagnose.layer.patterns import Fault, explain
from camloom.diagnose.report import Finding, Report
from camloom.engine import Engine
from camloom.errors import CamloomError
from camloom.graph import Network
from camloom.graph.network import inline_layers
from camloom.graph.runtime import CpuSession, MissingOperator, RunFailure
from camloom.layers import registry
from camloom.layers.call import Call

_VAGUE = ("values", "tail", "channels", "border")  # what any of the other kinds may also look like


class Unavailable(Exception):
    """This case cannot be tried here, through no fault of the layer."""


def judge(where: str, cases: Iterable[Case], attempt: Callable[[Case], Iterable[Fault]]) -> Report:
    """One finding for each kind of fault, from the first case that shows it, with the cases that pass."""
    report, found, right = Report(where), dict[str, str](), []
    for case in cases:
        try:
            faults = list(attempt(case))
        except Unavailable as error:
            # An engine in fp32 has no use for float16, so without that case the version still counts as checked.
            missed = report.notes if case.name == "float16" else report.unchecked
            missed.append(f"{where} was not checked at {case.name}: {error}")
            continue
        except (CamloomError, RunFailure) as error:
            faults = [("host pointer" if "host pointer" in str(error) else "error", str(error))]
        right += [] if faults else [case.name]
        for kind, text in faults:
            found.setdefault(kind, f"{text}. Seen at {case}")
    telling = [kind for kind in found if kind not in _VAGUE] or sorted(found, key=lambda kind: kind == "values")[:1]
    passes = f"; right at {', '.join(right)}" if right else ""
    report.findings = [Finding(kind, where, found[kind] + passes) for kind in telling]
    report.passed = [] if found or not right else [f"{where}: {', '.join(right)}"]
    return report


def check_cpu(cases: Cases) -> Report:
    call = cases.call

    def version(inputs: list[Any], outputs: list[Any]) -> list[Any]:
        with np.errstate(all="ignore"):
            return call.on_host(inputs, call.layer.cpu, outputs)

    return judge(
        "cpu" if call.layer.cpu else "reference", cases.all, lambda case: guards.faults(call, case, np, version)
    )


def check_expression(cases: Cases) -> Report:
    def attempt(case: Case) -> Iterator[Fault]:
        net, feeds = _network(cases, case, "")
        with registry.preferring(net.layers):
            model = inline_layers(net.to_onnx())
            try:
                results = CpuSession(model).run(feeds)
            except MissingOperator as failure:
                raise Unavailable(f"ONNX Runtime lacks an operator for the CPU ({failure})") from None
        yield from _compared(cases.call, case, list(results.values()))

    return judge("expression", cases.all, attempt)


def check_engine(cases: Cases, backend: str, device: str, inline: bool) -> Report:
    """The layer alone in an engine that has been saved and loaded, at each batch of the profile."""
    where = f"{'expression' if inline else 'node'} in a saved and loaded engine ({backend} on {device})"
    net = _network(cases, cases.batches[0], "batch")[0]
    try:
        with tempfile.TemporaryDirectory() as folder, registry.preferring(net.layers):
            with Engine.build(net, cases.profile, backend, device, "fp32", inline=inline, compile=False) as built:
                built.save(Path(folder, "layer.loom"))
            engine = Engine.load(Path(folder, "layer.loom"))
    except CamloomError as error:
        return Report(where, [Finding("engine", where, f"{error} (check takes axis 0 for the batch)")])

    def attempt(case: Case) -> Iterator[Fault]:
        return _compared(cases.call, case, list(engine.run(_feeds(cases, case)).values()))

    with engine:
        return judge(where, cases.batches, attempt)


def _compared(call: Call, case: Case, results: list[Any]) -> Iterator[Fault]:
    for name, result, answer in zip(call.layer.outputs, results, case.answers[0], strict=True):
        if result.shape != answer.shape:
            yield "error", f"{name} is {list(result.shape)}, where the reference gives {list(answer.shape)}"
            return
    if fault := explain(call, case, results):
        yield fault


def _feeds(cases: Cases, case: Case) -> dict[str, Any]:
    return {f"input_{index}": tensor for index, tensor in enumerate(case.tensors) if cases.batched[index]}


def _network(cases: Cases, case: Case, batch: str) -> tuple[Network, dict[str, Any]]:
    net, feeds = Network(), _feeds(cases, case)
    values = {name: net.input(name, (batch or len(x), *x.shape[1:]), x.dtype) for name, x in feeds.items()}
    tensors = [values.get(f"input_{index}", tensor) for index, tensor in enumerate(case.tensors)]
    for index, result in enumerate(values["input_0"].__layer__(cases.call, tensors)):
        net.output(f"output_{index}", result)
    return net, feeds
