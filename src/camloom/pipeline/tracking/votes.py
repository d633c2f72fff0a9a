"""A track's class: a vote of its boxes over its whole life, each weighing its score."""

from typing import Any

from camloom.runtime.cpu import inline

CANDIDATES = 4  # classes; a further one takes the place of the one with the fewest votes
_YOUNG = 3  # sightings, up to which any lead wins
_LEAD = 1.0  # after that, so that an even vote does not change hands at every frame
# The first candidate is the track's class.
FIELDS = [("sightings", "i4"), ("candidates", "i4", CANDIDATES), ("votes", "f8", CANDIDATES)]


@inline
def open_vote(track: Any, box: Any) -> None:
    for place in range(CANDIDATES):
        track.candidates[place], track.votes[place] = box.class_id, 0.0
    track.sightings, track.votes[0] = 1, box.score


@inline
def vote(track: Any, box: Any) -> int:
    """Count a box, and return the track's class."""
    chosen = 1
    for place in range(CANDIDATES):
        if track.candidates[place] == box.class_id:
            chosen = place
            break
        if place and track.votes[place] < track.votes[chosen]:
            chosen = place
    if track.candidates[chosen] != box.class_id:
        track.candidates[chosen], track.votes[chosen] = box.class_id, 0.0
    track.votes[chosen] += box.score
    track.sightings = min(track.sightings + 1, _YOUNG + 1)
    if track.votes[chosen] > track.votes[0] + (_LEAD if track.sightings > _YOUNG else 0.0):
        track.candidates[0], track.candidates[chosen] = box.class_id, track.candidates[0]
        track.votes[0], track.votes[chosen] = track.votes[chosen], track.votes[0]
    return track.candidates[0]
