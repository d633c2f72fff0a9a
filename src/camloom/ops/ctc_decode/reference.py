"""CTC decoding, slow and obvious."""

from itertools import groupby
from typing import Any

import numpy as np


def ctc_decode(logits: Any, *, blank: int | None, layout: str = "BTC", softmax: bool = True) -> dict[str, Any]:
    logits = np.einsum(f"{layout}->BTC", logits).astype(np.float64)
    batch, steps, classes = logits.shape
    tokens, token_scores = np.full((batch, steps), -1, np.int32), np.zeros((batch, steps), np.float32)
    lengths, scores = np.zeros(batch, np.int32), np.zeros(batch, np.float32)
    for sample, rows in enumerate(logits):
        runs = groupby((row for row in rows if np.isfinite(row.max())), key=np.argmax)
        firsts = [next(run) for token, run in runs if blank is None or token != blank % classes]
        for slot, row in enumerate(firsts):
            tokens[sample, slot] = row.argmax()
            token_scores[sample, slot] = 1 / np.exp(row - row.max()).sum() if softmax else row.max()
        lengths[sample] = len(firsts)
        scores[sample] = token_scores[sample].sum() / max(len(firsts), 1)
    return {"tokens": tokens, "lengths": lengths, "scores": scores, "token_scores": token_scores}
