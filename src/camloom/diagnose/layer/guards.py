"""Running a version between guard bands and into poisoned outputs, on either device."""

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from camloom.diagnose.layer.cases import Case
from camloom.diagnose.layer.patterns import Fault, explain, position, tail
from camloom.layers.call import Call

# Bytes for two runs. As floats, guards are NaN and then huge, so that any arithmetic shows one of them. Outputs are
# NaN and then small enough to show a sum. An element that keeps both was not written.
GUARDS, POISONS = (0xFF, 0x7B), (0xFF, 0x3B)
_GUARD_BYTES = (1 << 16, 1 << 24)  # as large as the array, within these
Version = Callable[[list[Any], list[Any]], list[Any]]  # takes inputs and outputs, and gives the results


class Guarded:
    """An array in the middle of a larger buffer, of NumPy or CuPy."""

    def __init__(self, xp: ModuleType, like: Any, guard: int, fill: int | None) -> None:
        self._guard, self._edge = guard, -(-min(max(like.nbytes, _GUARD_BYTES[0]), _GUARD_BYTES[1]) // 256) * 256
        self._bytes = xp.full(like.nbytes + 2 * self._edge, guard, np.uint8)
        inner = self._bytes[self._edge : -self._edge]
        self.array = inner.view(like.dtype).reshape(like.shape)
        if fill is None:
            self.array[...] = xp.asarray(like)
        else:
            inner[...] = fill

    def breach(self) -> str | None:
        before, after = host(self._bytes[: self._edge])[::-1], host(self._bytes[-self._edge :])
        for side, band in (("past the end", after), ("before the start", before)):
            if (touched := np.flatnonzero(band != self._guard)).size:
                return f"up to {touched[-1] // self.array.itemsize + 1:,} elements {side}"
        return None


class GuardedRun(NamedTuple):
    results: list[Any]  # on the host
    damage: list[Fault]


def host(array: Any) -> Any:
    return array if isinstance(array, np.ndarray) else array.get()


def trial(call: Call, case: Case, xp: ModuleType, version: Version, guard: int, fill: int) -> GuardedRun:
    inputs = [Guarded(xp, tensor, guard, None) for tensor in case.tensors]
    outputs = [Guarded(xp, answer, guard, fill) for answer in case.answers[0]]
    if xp is np:  # a version that makes its own result is likely to be given this memory again
        _ = [np.full(answer.nbytes, fill, np.uint8) for answer in case.answers[0] for _ in range(8)]
        del _
    results = [host(x) for x in version([each.array for each in inputs], [each.array for each in outputs])]
    names = [*call.layer.parameters.tensors, *call.layer.outputs]
    damage = [
        ("bounds", f"it writes out of bounds, {where} of {name}; check its index against the size")
        for name, each in zip(names, inputs + outputs, strict=True)
        if (where := each.breach())
    ]
    damage += [
        ("input", f"it changes its input {name}, which other nodes may still need")
        for name, each, tensor in zip(names, inputs, case.tensors, strict=False)
        if host(each.array).tobytes() != tensor.tobytes()
    ]
    return GuardedRun(results, damage)


def faults(call: Call, case: Case, xp: ModuleType, version: Version) -> Iterator[Fault]:
    """Two runs tell right from wrong. Further ones, each with one thing changed, tell why."""
    first, second = (trial(call, case, xp, version, *fills) for fills in zip(GUARDS, POISONS, strict=True))
    yield from dict(first.damage + second.damage).items()
    if any(np.may_share_memory(a, b) for a, b in zip(first.results, second.results, strict=True)):
        yield "reuse", "it returns the same memory each time, so the next call spoils a result; return a new array"
    elif unwritten := _unwritten(call, case, first.results, second.results):
        yield "unwritten", unwritten
    elif fault := explain(call, case, first.results) or explain(call, case, second.results):
        if _same(first, second):
            yield fault
        elif not _same(first, trial(call, case, xp, version, GUARDS[0], POISONS[0])):
            yield "race", f"it differs from run to run, so it has a race or reads memory that nothing set: {fault[1]}"
        elif not _same(first, trial(call, case, xp, version, GUARDS[1], POISONS[0])):
            yield "reads", f"it reads outside its inputs: {fault[1]}"
        else:
            yield "zeros", f"it uses what its output held before, which need not be zeros: {fault[1]}"


def _unwritten(call: Call, case: Case, first: list[Any], second: list[Any]) -> str | None:
    for index, (name, *runs) in enumerate(zip(call.layer.outputs, first, second, strict=True)):
        kept = [_bytes_of(run) == poison for run, poison in zip(runs, POISONS, strict=True)]
        if runs[0].dtype.kind == "f":  # a NaN's bits change on the way through another float type
            kept[0] |= np.isnan(runs[0])[..., None]
        # Memory that a version takes for itself is poisoned only by luck, so one run is enough there.
        mask = (kept[0] & kept[1]).all(-1) | (kept[1].all(-1) & case.wrong(index, runs[1]) & (runs[1].itemsize > 2))
        if mask.any():
            where = f"the first at {position(mask)}"
            if mask.ndim and len(mask) > 1 and mask[1:].all() and not mask[0].any():
                where = "so it is right only for sample 0, and does not follow the batch"
            elif mask.all():
                where = "so it may fill an array of its own instead"
            elif end := tail(mask):
                where = f"all of them in {end}"
            return f"{mask.sum():,} of {mask.size:,} elements of {name} are never written, {where}"
    return None


def _bytes_of(array: Any) -> Any:
    return np.ascontiguousarray(array).view(np.uint8).reshape(*array.shape, array.itemsize)


def _same(one: GuardedRun, other: GuardedRun) -> bool:
    return all(a.tobytes() == b.tobytes() for a, b in zip(one.results, other.results, strict=True))
