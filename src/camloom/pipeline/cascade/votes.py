"""One answer from an object's recent readings."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from camloom.pipeline.readings import Reading


def vote(readings: Sequence[Reading]) -> Reading:
    """First on the length, and then on each symbol, so a text can come out right though no reading of it was.

    A vote weighs its score. The winner's is its total over the number of readings, so that dissent lowers it.
    """
    if len(readings) == 1:
        return readings[0]
    length = _best((len(each.tokens), each.score) for each in readings)[0]
    voters = [each for each in readings if len(each.tokens) == length]
    winners = [_best((each.tokens[place], each.scores[place]) for each in voters) for place in range(length)]
    return Reading([token for token, _ in winners], [total / len(readings) for _, total in winners])


def _best(votes: Iterable[tuple[int, float]]) -> tuple[int, float]:
    totals: defaultdict[int, float] = defaultdict(float)
    for choice, weight in votes:
        totals[choice] += weight
    best = max(totals, key=totals.__getitem__)
    return best, totals[best]
