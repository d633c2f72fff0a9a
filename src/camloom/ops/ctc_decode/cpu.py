"""CTC decoding in Numba. Only the steps that give a token pay for a softmax."""

from typing import Any

import numpy as np

from camloom.ops.ctc_decode.job import Reading
from camloom.runtime.cpu import ELEMENT, F32, I32, advance, finite, inline, kernel, pointer, spread, widen


def ctc_decode(job: Reading, dtype: str) -> None:
    spread(_decode, job.batch, 4 * job.batch * job.steps * job.classes, job, ELEMENT[dtype])


@kernel
def _decode(start: int, stop: int, job: Any, element: Any) -> None:
    for sample in range(start, stop):
        tokens = advance(pointer(job.tokens, I32), sample * job.steps)
        scores = advance(pointer(job.token_scores, F32), sample * job.steps)
        length, previous, total = 0, job.blank, 0.0
        for step in range(job.steps):
            row = advance(pointer(job.data, element), sample * job.sample_stride + step * job.step_stride)
            token, best = _best(job, row)
            if token < 0 or token == previous:
                continue
            previous = token
            if token != job.blank:
                tokens[length], scores[length] = token, _probability(job, row, best) if job.softmax else best
                total += scores[length]
                length += 1
        pointer(job.lengths, I32)[sample], pointer(job.scores, F32)[sample] = length, total / max(length, 1)
        for slot in range(length, job.steps):
            tokens[slot], scores[slot] = -1, 0


@inline
def _best(job: Any, row: Any) -> tuple[int, Any]:
    token, best, sound = -1, np.float32(-np.inf), True
    for index in range(job.classes):
        value = widen(row[index * job.class_stride])
        sound &= value == value
        if value > best:
            token, best = index, value
    return token if sound and finite(best) else -1, best


@inline
def _probability(job: Any, row: Any, best: Any) -> Any:
    total = 0.0
    for index in range(job.classes):
        total += np.exp(widen(row[index * job.class_stride]) - best)
    return np.float32(1 / total)
