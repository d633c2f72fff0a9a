"""One call, as both kernels take it."""

from typing import NamedTuple


class Reading(NamedTuple):
    """The fields of `CtcArgs` in ctc_decode.cu. Strides count elements."""

    data: int
    tokens: int
    lengths: int
    scores: int
    token_scores: int
    sample_stride: int
    step_stride: int
    class_stride: int
    batch: int
    steps: int
    classes: int
    blank: int
    softmax: int
