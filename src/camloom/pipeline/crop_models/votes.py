"""One answer for each object, from its recent readings by one classifier or OCR model.

The vote is first on the length, and then on each symbol, so a text can come out right though no reading of it was.
A vote weighs its score. The winner's is its total over the number of readings, so that dissent lowers it.
"""

from typing import Any, NamedTuple

import numpy as np

from camloom.pipeline.crop_models.slots import NONE, grown
from camloom.pipeline.model.objects import rounded_to
from camloom.pipeline.results.table import SCORE_PLACES
from camloom.runtime.cpu import inline, kernel


class Ballots(NamedTuple):
    """Readings, in the order of their pictures."""

    pictures: Any
    slots: Any
    lengths: Any  # int32 [N]
    tokens: Any  # int32 [N,L]
    scores: Any  # float32 [N,L]


class Votes:
    def __init__(self, most: int) -> None:
        self._most = most
        self._memory: Any = None  # a row for each slot; its width shows only in the first readings

    def count(self, slot_count: int, fresh: Ballots, pictures: Any, slots: Any) -> tuple[Any, Any, Any, Any]:
        """For each of some objects, as of its picture: the winner's length or -1, tokens and score, and its voters."""
        if self._memory is None:
            most, width = self._most, fresh.tokens.shape[1]
            past = [("lengths", "i4", (most,)), ("tokens", "i4", (most, width)), ("scores", "f4", (most, width))]
            won = [("score", "f8"), ("length", "i4"), ("winner", "i4", (width,))]
            self._memory = np.empty(0, np.dtype([("count", "i8"), *won, *past], align=True))
        memory = self._memory = grown(self._memory, slot_count)
        return _count(*(memory[name] for name in memory.dtype.names), *fresh, pictures, slots)

    def clear(self, slots: Any) -> None:
        self._memory["count"][slots] = 0


@kernel
def _count(
    counts: Any, won_scores: Any, won_lengths: Any, won_tokens: Any, lengths: Any, tokens: Any, scores: Any,
    fresh_pictures: Any, fresh_slots: Any, fresh_lengths: Any, fresh_tokens: Any, fresh_scores: Any,
    pictures: Any, slots: Any,
) -> tuple[Any, Any, Any, Any]:  # fmt: skip
    total, (most, width), fresh = len(slots), tokens.shape[1:], 0
    shown_lengths, shown_tokens = np.full(total, -1, np.int32), np.zeros((total, width), np.int32)
    shown_scores, voters, weights = np.zeros(total), np.zeros(total, np.int64), np.empty(most)
    for row in range(total + 1):
        while fresh < len(fresh_slots) and (row == total or fresh_pictures[fresh] <= pictures[row]):
            slot = fresh_slots[fresh]
            for older in range(most - 1 if counts[slot] == most else 0):
                lengths[slot, older] = lengths[slot, older + 1]
                for place in range(width):
                    tokens[slot, older, place] = tokens[slot, older + 1, place]
                    scores[slot, older, place] = scores[slot, older + 1, place]
            counts[slot] = count = min(counts[slot] + 1, most)
            lengths[slot, count - 1] = fresh_lengths[fresh]
            for place in range(width):
                tokens[slot, count - 1, place] = fresh_tokens[fresh, place]
                scores[slot, count - 1, place] = fresh_scores[fresh, place]
            vote = _vote(lengths[slot, :count], tokens[slot], scores[slot], weights, won_tokens[slot])
            (won_lengths[slot], won_scores[slot]), fresh = vote, fresh + 1
        slot = slots[row] if row < total else NONE
        if slot != NONE and counts[slot]:
            shown_lengths[row], shown_scores[row], voters[row] = won_lengths[slot], won_scores[slot], counts[slot]
            for place in range(won_lengths[slot]):
                shown_tokens[row, place] = won_tokens[slot, place]
    return shown_lengths, shown_tokens, shown_scores, voters


@inline
def _vote(lengths: Any, tokens: Any, scores: Any, weights: Any, winner: Any) -> tuple[int, float]:
    """The winner's length and score."""
    for ballot in range(len(lengths)):
        weight = 0.0
        for place in range(lengths[ballot]):
            weight += scores[ballot, place]
        weights[ballot] = rounded_to(weight / lengths[ballot], SCORE_PLACES)
    length, total = _best(lengths, weights, lengths, 0)[0], 0.0
    for place in range(length):
        winner[place], weight = _best(tokens[:, place], scores[:, place], lengths, length)
        total += weight / len(lengths)
    return length, rounded_to(total / length, SCORE_PLACES)


@inline
def _best(choices: Any, weights: Any, lengths: Any, length: int) -> tuple[int, float]:
    """Among the ballots of one length, or all for 0. A tie goes to the choice that came first."""
    best, most = 0, -np.inf
    for ballot in range(len(lengths)):
        total = 0.0
        for other in range(len(lengths)):
            total += (
                weights[other]
                if choices[other] == choices[ballot] and (not length or length == lengths[other])
                else 0.0
            )
        if total > most and (not length or length == lengths[ballot]):
            best, most = choices[ballot], total
    return best, most
