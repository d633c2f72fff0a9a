"""Which of a batch's objects are due for each crop model, and the slot under which each is remembered."""

import math
from collections import deque
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from camloom.pipeline.crop_models.slots import NONE, Slots, grown
from camloom.pipeline.model.steps import CropStep
from camloom.pipeline.results.table import Table
from camloom.runtime.cpu import I64, inline, kernel, pointer

_LEAST_KEPT_S = 10.0  # a track may live on below the reporting threshold
ROUNDING_S = 1e-4
_ENTRY = np.dtype([("track_id", "i8"), ("next", "i8"), ("seen_s", "f8")])
_ADDRESS = attrgetter("address")


class Memories:
    """The first slot in the list of one camera's tracks. When the camera goes, the list is left to be cleared."""

    def __init__(self, orphans: deque[Any]) -> None:
        self._first, self._orphans = np.full(1, NONE), orphans
        self.address: int = self._first.ctypes.data

    def __del__(self) -> None:
        self._orphans.append(self._first)


class Choice(NamedTuple):
    due: Any  # bool [steps,N]
    slots: Any  # each object's, or NONE. One without a track has a slot for this batch alone
    event_slots: Any
    ended: Any  # slots to clear after this batch


class Schedule:
    """Batches must come in order."""

    def __init__(self, steps: Sequence[CropStep], track_memory_s: float) -> None:
        self.slots, self._steps = Slots(), steps
        self._every_s = np.array([step.every_s - ROUNDING_S for step in steps])
        self._kept_s = max(2 * track_memory_s, _LEAST_KEPT_S)
        self._entries, self._due_s = np.empty(0, _ENTRY), np.empty((0, len(steps)))
        self._orphans: deque[Any] = deque()

    def new_camera(self) -> Memories:
        return Memories(self._orphans)

    def choose(self, cameras: Sequence[Memories], times_s: Any, table: Table, events: Any) -> Choice:
        due = np.stack([step.takes(table) for step in self._steps])
        spare, orphans = self.slots.take(len(table.scores)), [NONE]
        while self._orphans:
            orphans.append(int(self._orphans.pop()[0]))
        self._entries, self._due_s = grown(self._entries, self.slots.count), grown(self._due_s, self.slots.count)
        firsts = np.fromiter(map(_ADDRESS, cameras), np.int64)
        batch = firsts, times_s, table.ends, table.track_ids, events, due
        *chosen, used = _choose(
            *batch, self._entries, self._due_s, self._every_s, self._kept_s, spare, np.array(orphans)
        )
        choice = Choice(due, *chosen)
        self.slots.give_back(spare[used:], choice.ended)
        return choice


@inline
def _place(places: Any, entries: Any, track_id: int) -> int:
    """In a hash table of slots: the one that has the track, or is free for it."""
    place = track_id % len(places)
    while places[place] != NONE and entries[places[place]].track_id != track_id:
        place = (place + 1) % len(places)
    return place


@kernel
def _choose(
    firsts: Any, times_s: Any, ends: Any, track_ids: Any, events: Any, due: Any,
    entries: Any, due_s: Any, every_s: Any, kept_s: float, spare: Any, orphans: Any,
) -> tuple[Any, Any, Any, int]:  # fmt: skip
    """`due` comes as the objects that each step would take."""
    slots, event_slots, ended, used, event = np.full(ends[-1], NONE), np.full(len(events), NONE), [0][:0], 0, 0
    for slot in orphans:
        while slot != NONE:
            ended.append(slot)
            slot = entries[slot].next
    for picture in range(len(firsts)):
        first, now_s, count = pointer(firsts[picture], I64), times_s[picture], ends[picture + 1] - ends[picture]
        slot = first[0]
        while slot != NONE:
            slot, count = entries[slot].next, count + 1
        places, slot = np.full(2 * count + 1, NONE), first[0]
        while slot != NONE:
            places[_place(places, entries, entries[slot].track_id)], slot = slot, entries[slot].next
        for row in range(ends[picture], ends[picture + 1]):
            track_id = track_ids[row] if len(track_ids) else 0
            place, is_taken = _place(places, entries, track_id), False
            for step in range(len(due)):
                is_taken |= due[step, row]
            slot = places[place]  # whatever its class is in this frame
            if slot == NONE and is_taken:
                slot, used = spare[used], used + 1
                for step in range(len(due)):
                    due_s[slot, step] = -math.inf
                if track_id:
                    entries[slot].track_id, entries[slot].next, first[0], places[place] = track_id, first[0], slot, slot
                else:
                    ended.append(slot)
            if slot != NONE:
                slots[row], entries[slot].seen_s = slot, now_s
                for step in range(len(due)):
                    due[step, row] &= now_s >= due_s[slot, step]
                    due_s[slot, step] = now_s + every_s[step] if due[step, row] else due_s[slot, step]
        while event < len(events) and events[event].picture == picture:
            event_slots[event], event = places[_place(places, entries, events[event].track_id)], event + 1
        first[0] = NONE
        for slot in places:
            if slot != NONE and now_s - entries[slot].seen_s > kept_s:
                ended.append(slot)
            elif slot != NONE:
                entries[slot].next, first[0] = first[0], slot
    return slots, event_slots, np.array(ended), used
