"""From where a result is wrong to why it probably is."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from camloom.diagnose.layer.cases import Case, differs
from camloom.errors import LayerError
from camloom.layers.call import Call

Fault = tuple[str, str]  # a finding's kind and text
_MOST_TRIED_ELEMENTS = 1 << 28
_ENOUGH = 8  # wrong elements; fewer show no pattern


def explain(call: Call, case: Case, results: list[Any]) -> Fault | None:
    """What is wrong with the first result that is."""
    for index, (name, result) in enumerate(zip(call.layer.outputs, results, strict=True)):
        wrong, expected = case.wrong(index, result), case.answers[0][index]
        if wrong.any():
            kind, cause = _cause(call, case, index, result, wrong)
            label = f" of {name}" if len(results) > 1 else ""
            return (
                kind,
                f"{cause}{wrong.sum():,} of {wrong.size:,} values{label} differ{_worst(result, expected, wrong)}",
            )
    return None


def _cause(call: Call, case: Case, index: int, result: Any, wrong: Any) -> Fault:
    rows = _spoilt(wrong, 0) if wrong.ndim and len(wrong) == len(case.tensors[0]) else []
    if rows and rows[0] > 0 and len(rows) == len(wrong) - rows[0] and _spread_like_a_sample(wrong, rows[0]):
        which = "sample 0" if rows[0] == 1 else f"the first {rows[0]} samples"
        return "batch", f"right only for {which}, so it does not follow the batch: "
    channels = _channels(wrong)
    if axis := _wrong_axis(call, case, index, result):
        return "axis", f"{axis}{f'; {channels}' if channels else ''}: "
    if where := tail(wrong):
        return "tail", f"wrong only in {where}: "
    if channels:
        return "channels", f"{channels}: "
    if wrong.sum() >= _ENOUGH and wrong.ndim == 4 and min(wrong.shape[2:]) > 3 and not wrong[..., 1:-1, 1:-1].any():
        return "border", "wrong only on the border, so look at its padding: "
    x = case.tensors[0]
    for sign, among in (("negative", x < 0), ("positive", x > 0)):
        if x.shape == wrong.shape and wrong.sum() >= _ENOUGH and among[wrong].all() and not among.all():
            return "values", f"wrong only where the input is {sign}: "
    return "values", ""


def _spread_like_a_sample(wrong: Any, first: int) -> bool:
    """Not merely the end of the last sample, as when a grid is rounded down."""
    return first < len(wrong) - 1 or not tail(wrong[first]) or wrong[first].all()


def tail(mask: Any) -> str | None:
    flat = mask.ravel()
    count = flat.size - int(flat.argmax())
    if 4 * count <= flat.size and count < 1024 and flat[-count:].mean() >= (0.3 if count >= _ENOUGH else 1):
        return f"the last {count} elements, as when a grid or a loop is rounded down"
    return None


def _channels(wrong: Any) -> str | None:
    for axis in dict.fromkeys([1, wrong.ndim - 1] if wrong.ndim > 1 else []):
        spoilt, size = _spoilt(wrong, axis), wrong.shape[axis]
        # Errors that were scattered at random would hardly have missed the other channels.
        if len(spoilt) < size and wrong.sum() >= 4 * len(spoilt) and (axis == 1 or size <= 4):
            return f"wrong only in channel{'s' * (len(spoilt) > 1)} {_ranges(spoilt)} of {size} (axis {axis})"
    return None


def _wrong_axis(call: Call, case: Case, index: int, result: Any) -> str | None:
    """For a weight with one value for each channel: which value did each element get?

    The reference is run with the weight filled with each of its values in turn. If taking from those runs by one
    axis rebuilds the reference's answer, and by another the result, then that is the fault.
    """
    expected = case.answers[0][index]
    for place, (name, weight) in enumerate(zip(call.layer.parameters.tensors, case.tensors, strict=True)):
        is_vector = place and 1 < weight.size == max(weight.shape, default=0)
        if not is_vector or weight.size * expected.size * (expected.ndim + 2) > _MOST_TRIED_ELEMENTS:
            continue
        ways = dict(_ways_to_pick(expected.shape, weight.size))
        rebuilt = {way: np.zeros_like(expected) for way in ways}
        for entry, value in enumerate(weight.flat):
            tensors = [np.full_like(x, value) if each == place else x.copy() for each, x in enumerate(case.tensors)]
            try:
                with np.errstate(all="ignore"):
                    answer = call.on_host(tensors, call.layer.reference)[index]
            except LayerError:
                return None
            for way, picks in ways.items():
                np.copyto(rebuilt[way], answer, where=picks == entry)
        right, taken = (
            next((way for way in ways if not differs(target, rebuilt[way], case.tolerance).any()), None)
            for target in (expected, result)
        )
        if right and taken:
            return f"it takes {name} by the wrong axis: {taken}, where the reference takes it {right}"
    return None


def _ways_to_pick(shape: tuple[int, ...], count: int) -> Iterator[tuple[str, Any]]:
    yield "always its first value", np.zeros((), int)
    for axis, along in enumerate(np.indices(shape, sparse=True)):
        yield f"by axis {axis}", along % count
    flat = np.arange(math.prod(shape)).reshape(shape)
    for axis in reversed(range(len(shape))):
        step = math.prod(shape[axis + 1 :])
        how = f"index / {step} % {count}" if step > 1 else f"index % {count}, as if the channels were last"
        yield f"by {how}", flat // step % count


def _spoilt(wrong: Any, axis: int) -> list[int]:
    return np.flatnonzero(wrong.any(tuple(other for other in range(wrong.ndim) if other != axis))).tolist()


def _ranges(numbers: list[int]) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    parts = [f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs]
    return ", ".join(parts[:8] + ["..."] * (len(parts) > 8))


def position(mask: Any) -> list[int]:
    """Of the first element that is set."""
    return [int(index) for index in np.unravel_index(mask.argmax(), mask.shape)]


def _worst(result: Any, expected: Any, wrong: Any) -> str:
    at = position(wrong)
    with np.errstate(all="ignore"):
        largest = np.abs(result[wrong].astype(np.float64) - expected[wrong]).max()
    return f", by up to {largest:.3g}; {at} is {result[tuple(at)]:.7g}, and should be {expected[tuple(at)]:.7g}"
