"""Best-path CTC decoding for a whole batch."""

from dataclasses import dataclass
from typing import Any

from camloom.errors import ArgumentError
from camloom.ops.ctc_decode.job import Reading
from camloom.runtime import checks
from camloom.runtime.arrays import FLOATS, Place, borrow
from camloom.runtime.results import Result, result

LAYOUTS = ("BTC", "BCT", "TBC")
MAX_SIZE = 1 << 30


@dataclass(eq=False, repr=False)
class Sequences(Result):
    """What each sample reads. Unused slots hold -1, and a score of 0."""

    tokens: Any  # int32 [B,T]
    lengths: Any  # int32 [B]
    scores: Any  # float32 [B]: the mean of the tokens' scores; 0 if there is no token
    token_scores: Any  # float32 [B,T]: each token's probability, at the first step of its run


def ctc_decode(
    logits: Any,
    *,
    blank: int | None,
    layout: str = "BTC",
    softmax: bool = True,
    out: Sequences | None = None,
    stream: Any = None,
) -> Sequences:
    """Take each step's best class, the first of equals; merge repeats; and then drop `blank` (-1 for the last).

    With `blank=None`, no class is dropped.
    `layout` orders the batch, time and class axes. Pass `softmax=False` if the values are probabilities already.
    A step with NaN or +inf, or with nothing but -inf, is passed over. The caller owns the result, and may pass
    it as `out` to a later call of the same sizes.
    """
    values = borrow("logits", logits, FLOATS, ",".join(checks.choice("layout", layout, LAYOUTS)))
    place = Place(values, stream)
    axes = [layout.index(axis) for axis in "BTC"]
    batch, steps, classes = (values.shape[axis] for axis in axes)
    if not classes or max(values.shape) > MAX_SIZE:
        raise ArgumentError(f"logits is {values}; as {layout} it needs a class, and no axis over {MAX_SIZE:,}")
    blank = classes if blank is None else checks.integer("blank", blank, -classes, classes - 1) % classes
    sequences, outputs = result(
        place,
        Sequences,
        out,
        tokens=((batch, steps), "int32"),
        lengths=((batch,), "int32"),
        scores=((batch,), "float32"),
        token_scores=((batch, steps), "float32"),
    )
    strides = [values.strides[axis] for axis in axes]
    job = Reading._make((values.address, *outputs.values(), *strides, batch, steps, classes, blank, int(bool(softmax))))
    if place.gpu is None:
        from camloom.ops.ctc_decode import cpu

        cpu.ctc_decode(job, values.dtype)
    else:
        from camloom.ops.ctc_decode import cuda

        cuda.ctc_decode(place.gpu, place.stream, job, values.dtype)
    return sequences
