"""Following the batch through an operator that has no rule, by running that one node."""

import itertools
from collections.abc import Sequence

import numpy as np

from camloom.graph.dynamic.layout import ADDED, Array, Layout, Layouts
from camloom.graph.dynamic.step import BatchRefusal, Step
from camloom.graph.dynamic.tiled import all_same, is_tiled, repeated
from camloom.graph.inference import declared
from camloom.graph.runtime import CpuSession, Feeds, RunFailure
from camloom.graph.walk import part_of, reads_of, writes_of

_MOST_TILED_OPERANDS = 3


def probe(step: Step) -> list[Layout]:
    """Tries the node as it is, and then with operands that look tiled to the batch repeated for each sample."""
    reads = reads_of(step.original)
    batched = {name: step.layouts[name] for name in reads if name in step.layouts}
    values = {name: step.trace.value(name, _upcoming(step)) for name in reads}
    first = next(iter(batched.values()))
    tiled = [name for name in step.original.input if name and name not in batched and is_tiled(step, name, first)]
    tiled = tiled[:_MOST_TILED_OPERANDS]
    refusals = []
    for chosen in itertools.chain.from_iterable(itertools.combinations(tiled, n) for n in range(len(tiled) + 1)):
        try:
            layouts = _try(step, values, batched | dict.fromkeys(chosen, first))
        except BatchRefusal as refusal:
            refusals.append(refusal)
            continue
        for index, name in enumerate(step.original.input):
            if name in chosen:
                step.set_input(index, repeated(step, name, first))
        return layouts
    raise refusals[0]


def _try(step: Step, values: Feeds, batched: Layouts) -> list[Layout]:
    exported = step.trace.batch
    size = 4 if exported == 3 else 3
    alike, mixed = dict(values), dict(values)
    for name, layout in batched.items():
        sample = values[name] if layout.added else layout.split(values[name], exported)[0]
        alike[name] = layout.join([sample] * size)
        mixed[name] = layout.join([sample if index == 1 else _another(sample) for index in range(size)])
    inputs = [declared(name, array.dtype, array.shape) for name, array in alike.items()]
    part = part_of(step.trace.model, writes_of(step.original), [step.original], inputs)
    del part.graph.initializer[:]
    try:
        session = CpuSession(part, optimize=False)
        among_alike, among_others = session.run(alike), session.run(mixed)
    except RunFailure as failure:
        raise step.refusal(f"does not run at batch {size} ({failure})") from None
    layouts = []
    for name in step.original.output:
        layouts.append(_read_layout(step, name, among_alike[name], size, list(batched.values())) if name else ADDED)
        if name and among_others[name].shape != among_alike[name].shape:
            raise step.mixing("gives a result whose size depends on what the samples hold")
        if name and not all_same([layouts[-1].split(run[name], size)[1] for run in (among_alike, among_others)]):
            raise step.mixing("lets the samples of a batch influence each other")
    return layouts


def _read_layout(step: Step, name: str, result: Array, size: int, known: Sequence[Layout]) -> Layout:
    exported, before = step.trace.batch, step.trace.shapes[name]
    if ADDED in known and result.shape == (size, *before):
        return ADDED
    if result.ndim == len(before) and result.size:
        changed = [axis for axis, old in enumerate(before) if result.shape[axis] != old]
        if len(changed) == 1 and result.shape[changed[0]] * exported == before[changed[0]] * size:
            per_sample = before[changed[0]] // exported
            like = next((each for each in known if each.per_sample == per_sample), Layout(0, inner=per_sample))
            return like.at(changed[0])
    raise step.refusal(f"does not keep one result for each sample: it gives {list(result.shape)} at batch {size}")


def _another(sample: Array) -> Array:
    """Different values that are still valid: indices stay in range, and signs are kept."""
    turned = sample.ravel()[::-1].reshape(sample.shape)
    if sample.dtype.kind != "f":
        return turned
    with np.errstate(over="ignore"):
        return np.asarray(turned * 3 + 0.25, sample.dtype)


def _upcoming(step: Step) -> list[str]:
    """The operands of this node and of later ones of its kind, which will be probed in their turn."""
    nodes = itertools.dropwhile(lambda node: node is not step.original, step.trace.nodes)
    return [name for node in nodes if node.op_type == step.original.op_type for name in reads_of(node)]
