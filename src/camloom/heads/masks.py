"""How a head hands over instance masks.

The result of its `decode` has one more attribute, `masks`, which is what `of_prototypes` or `of_queries` returns.
That is all: `fields` does not name it, and `image_bytes` does not count it. Neither function computes or copies
anything, so views of the model's outputs will do, in float32 or float16 and with any strides. The runner
crops them to the result's `counts` and `boxes`, and they become the column `mask`.
"""

from typing import Any, NamedTuple


class MaskSource(NamedTuple):
    """What a batch's masks can be computed from, for as long as the model's outputs are valid."""

    planes: Any  # [B,C,h,w], which cover the whole input
    input_size: tuple[int, int]
    coefficients: Any
    indices: Any


def of_prototypes(prototypes: Any, coefficients: Any, input_size: tuple[int, int], indices: Any = None) -> MaskSource:
    """YOLO's masks, which are cropped to their boxes. `prototypes` are [B,C,h,w] or [B,h,w,C].

    `coefficients` are [B,K,C] for the kept slots, or [B,N,C] for all rows, with each slot's row in `indices` [B,K].
    `input_size` is the network's height and width.
    """
    if prototypes.shape[1] != coefficients.shape[2]:
        prototypes = prototypes.swapaxes(1, 3).swapaxes(2, 3)
    return MaskSource(prototypes, input_size, coefficients, indices)


def of_queries(logits: Any, indices: Any, input_size: tuple[int, int]) -> MaskSource:
    """Masks of the whole input, as `logits` [B,Q,h,w], with each slot's query in `indices` [B,K]. None is cropped."""
    return MaskSource(logits, input_size, None, indices)
