"""An engine against its reference, which is the same model in float32 on ONNX Runtime's CPU provider."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper

from camloom.engine.backends.base import Plan
from camloom.errors import ModelError
from camloom.graph import inputs_of
from camloom.graph.dynamic.samples import Samples
from camloom.graph.precision import to_float32
from camloom.graph.runtime import CpuSession, Feeds, RunFailure


class Tolerance(NamedTuple):
    error: float  # of a value, relative to its own size plus that of its neighbours
    share: float  # of the values that may be further off, since any threshold flips a few
    rounding: float  # the relative error of one step in this precision, with a margin


# They are meant to catch a wrong kernel or an overflow, and to pass the rounding of a deep network.
TOLERANCES = {"fp32": Tolerance(1e-3, 1e-3, 1e-5), "fp16": Tolerance(2e-2, 1e-2, 1e-3)}
_ERROR_SCALES = (1, 4, 16)
_SENSITIVITY_MARGIN = 3
_MOST_UNSTABLE = 0.2  # beyond this share, that margin would let anything pass


def samples(model: onnx.ModelProto, batch: int) -> Feeds:
    """Noise that differs from image to image. Floats lie from -1 to 1, so that both sides of an activation run."""
    feeds = Samples(tuple(inputs_of(model)), batch, largest_integer=1).whole()
    return {name: np.asarray(x * 2 - 1, x.dtype) if x.dtype.kind == "f" else x for name, x in feeds.items()}


def compare(plan: Plan, precision: str, run: Callable[[list[Any], int], list[Any]], subject: str) -> list[str]:
    """Refuse `run`, from NumPy to NumPy, if it differs from the reference. Gives notices of what was not compared."""
    tolerance, reference = TOLERANCES[precision], to_float32(plan.model)
    cases = []
    try:
        session = CpuSession(reference)
        for batch in sorted({plan.batch.min, min(plan.batch.min + 2, plan.batch.max)}):
            feeds = samples(plan.model, batch)
            wide = {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in feeds.items()}
            cases.append((batch, feeds, wide, session.run(wide)))
    except RunFailure as failure:
        return [f"the engine is unchecked, since its reference does not run: {failure}"]
    notices = {}
    for batch, feeds, wide, expected in cases:
        shaken = None
        for (name, wanted), actual in zip(expected.items(), run(list(feeds.values()), batch), strict=True):
            shares = _shares_wrong(actual, wanted, tolerance)
            overflows = actual.shape == wanted.shape and (np.isfinite(wanted) & ~np.isfinite(actual)).any()
            if shares[0] <= tolerance.share and not overflows:
                continue
            if not overflows:
                # On noise, near ties and large gains make the reference differ from itself under mere rounding.
                shaken = shaken or _shaken(reference, wide, tolerance.rounding)
                own = _shares_wrong(shaken[name], wanted, tolerance)
                if own[-1] > _MOST_UNSTABLE:
                    notices[name] = f'the output "{name}" is unchecked, since rounding alone changes it on noise'
                if own[-1] > _MOST_UNSTABLE or (shares <= tolerance.share + _SENSITIVITY_MARGIN * own).all():
                    continue
            advice = 'try precision="fp32", ' if precision == "fp16" else ""
            difference = _difference(actual, wanted, tolerance)
            raise ModelError(
                f'{subject} is refused: at batch {batch}, the output "{name}" {difference}; '
                f"{advice}run camloom check on its layers, or use the torch back end"
            )
    return list(notices.values())


def _shares_wrong(actual: Any, wanted: Any, tolerance: Tolerance) -> Any:
    """At each of _ERROR_SCALES, so that many small errors in the reference excuse no large one in the engine."""
    if actual.shape != wanted.shape or not wanted.size:
        return np.full(len(_ERROR_SCALES), float(actual.shape != wanted.shape))
    return np.array([_wrong(actual, wanted, tolerance.error * scale).mean() for scale in _ERROR_SCALES])


def _wrong(actual: Any, wanted: Any, error: float) -> Any:
    if wanted.dtype.kind != "f":
        return np.asarray(actual != wanted)
    # Scores share an output with boxes, so a value's neighbours are its quietest row, column or channel.
    squares = np.square(np.where(np.isfinite(wanted), wanted, 0), dtype=np.float64)
    overall = quietest = squares.mean()
    for axis in range(squares.ndim):
        quietest = np.minimum(quietest, squares.mean(tuple(set(range(squares.ndim)) - {axis}), keepdims=True))
    allowed = error * (np.sqrt(squares) + np.sqrt(np.maximum(quietest, min(overall, 1.0))))
    with np.errstate(invalid="ignore"):
        same = (np.abs(actual - wanted) <= allowed) | (actual == wanted) | (np.isnan(actual) & np.isnan(wanted))
    return ~np.asarray(same)


def _difference(actual: Any, wanted: Any, tolerance: Tolerance) -> str:
    if actual.shape != wanted.shape:
        return f"is {list(actual.shape)}, where the reference gives {list(wanted.shape)}"
    wrong = _wrong(actual, wanted, tolerance.error)
    first = tuple(map(int, np.argwhere(wrong)[0]))
    return (
        f"differs from the reference in {int(wrong.sum()):,} of {wrong.size:,} values, "
        f"first at {list(first)} with {float(actual[first]):.5g} for {float(wanted[first]):.5g}"
    )


def _shaken(reference: onnx.ModelProto, feeds: Feeds, rounding: float) -> Feeds:
    """The reference's outputs with its inputs and weights moved by about as much as rounding moves them."""
    random = np.random.default_rng(0)

    def shake(x: Any) -> Any:
        return np.asarray(x * random.normal(1, rounding, x.shape), x.dtype) if x.dtype.kind == "f" else x

    model = onnx.ModelProto()
    model.CopyFrom(reference)
    for weight in (weight for weight in model.graph.initializer if len(weight.dims) > 1):  # not scales or thresholds
        weight.CopyFrom(numpy_helper.from_array(shake(numpy_helper.to_array(weight)), weight.name))
    try:
        return CpuSession(model).run({name: shake(x) for name, x in feeds.items()})
    except RunFailure:  # which then excuses nothing
        return CpuSession(reference).run(feeds)
