"""The user's probes, on each batch of results."""

import logging
import zlib
from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np

from camloom.config import Settings
from camloom.errors import ArgumentError, OutputError
from camloom.heads.labels import Labels
from camloom.pipeline.hooks.user_code import Failed, UserCode
from camloom.pipeline.results import Detection, Frame, ZoneEvent, rle
from camloom.pipeline.results.batch import Batch

log = logging.getLogger("camloom")
NEW_LABELS = 1_000_000  # a label that no model has gets an id from this one up to twice as much
_MAX_HELD, _MAX_TRIES = 4096, 3
_CLASS, _OBJECTS, _CHILDREN = attrgetter("class_id", "label"), attrgetter("objects"), attrgetter("children")
_MASK, _COUNTS = attrgetter("mask"), methodcaller("get", "counts")


class Probes:
    """Frames on which a probe raised are not published, unless the settings say so.

    Their zone events have been counted, so they are held, and go through the probes again with a later frame.
    """

    def __init__(self, settings: Settings) -> None:
        self.code: list[UserCode] = []
        for given in settings.probe or ():
            self.code.append(UserCode("probe", given, [each.stage for each in self.code]))
        self._skips = settings.on_probe_error == "skip"
        self._held: deque[tuple[str, ZoneEvent, int]] = deque()  # with its camera's run, and its tries so far
        self._is_failing, self._lost = False, 0

    def run(self, batch: Batch, labels: Sequence[Labels]) -> bool:
        """Whether the frames may be published. `labels` are the first model's, and then the crop models'."""
        if not self.code:
            return True
        frames = batch.edit()
        events = [(frame.run, event, 0) for frame in filter(attrgetter("events"), frames) for event in frame.events]
        if self._held and not self._is_failing:  # only after a success, since they may be what a probe raises at
            events[:0] = self._release(frames)
        for probe in self.code:
            levels = _levels(frames, len(labels))
            before = [list(map(_CLASS, objects)) for objects in levels]
            try:
                probe(frames.copy(), len(frames), partial(_mend, frames, levels, before, labels))
            except Failed:
                if self._skips:
                    self._hold(events)
                    return False
        self._is_failing = False
        return True

    def _release(self, frames: list[Frame]) -> list[tuple[str, ZoneEvent, int]]:
        firsts = {frame.run: frame for frame in reversed(frames)}
        due = [entry for entry in self._held if entry[0] in firsts]
        self._held = deque(entry for entry in self._held if entry[0] not in firsts)
        for run, event, _ in reversed(due):
            firsts[run].events.insert(0, event)
        return due

    def _hold(self, events: list[tuple[str, ZoneEvent, int]]) -> None:
        self._is_failing, count = True, len(self._held) + len(events)
        again = [(run, event, tries + 1) for run, event, tries in events if tries < _MAX_TRIES]
        self._held = deque(sorted([*self._held, *again], key=lambda entry: -entry[2])[:_MAX_HELD])
        if count > len(self._held) and not self._lost:
            log.warning("zone and line events are being lost, since a probe keeps raising at their frames")
        self._lost += count - len(self._held)

    def close(self) -> None:
        lost, self._lost = self._lost + len(self._held), 0
        self._held.clear()
        if lost:
            raise OutputError(f"{lost} zone and line events were lost, since a probe raised at their frames; mend it")


def _levels(frames: list[Frame], depth: int) -> list[list[Detection]]:
    """The frames' objects, their children, and so on."""
    levels = [list(chain.from_iterable(map(_OBJECTS, frames)))]
    while len(levels) < depth:
        lists = (each for each in filter(None, map(_CHILDREN, levels[-1])) if isinstance(each, list))
        levels.append([child for child in chain.from_iterable(lists) if isinstance(child, Detection)])
    return levels


def _mend(
    frames: list[Frame],
    levels: list[list[Detection]],
    before: list[list[tuple[int, str]]],
    labels: Sequence[Labels],
    _: object,
) -> None:
    _mend_objects(frames)
    for depth, (objects, classes) in enumerate(zip(levels, before, strict=True)):
        if list(map(_CLASS, objects)) != classes:
            _mend_classes(objects, classes, labels[1:] if depth else labels[:1])
    if not _are_encoded(list(map(_MASK, chain.from_iterable(_levels(frames, len(labels)))))):
        for frame in frames:
            for found in chain.from_iterable(_levels([frame], len(labels))):
                _mend_mask(found, frame)


def _are_encoded(masks: list[Any]) -> bool:
    kinds = set(map(type, masks)) - {type(None)}
    return not kinds or (kinds == {dict} and bytes not in map(type, map(_COUNTS, filter(None, masks))))


def _mend_mask(found: Detection, frame: Frame) -> None:
    """A probe may give an array, or what pycocotools makes of one, whose bytes JSON would turn into Base64."""
    mask: Any = found.mask
    if isinstance(mask, dict):
        if isinstance(counts := mask.get("counts"), bytes):
            found.mask = mask | {"counts": counts.decode()}
    elif mask is not None:
        found.mask, shape = None, (frame.height, frame.width)
        if not isinstance(mask, np.ndarray) or mask.shape != shape:
            given = (
                f"an array of the shape {mask.shape}" if isinstance(mask, np.ndarray) else f"a {type(mask).__name__}"
            )
            raise ArgumentError(f"it set a mask to {given}; use a NumPy array of the frame's shape, {shape}")
        found.mask = rle.encode(mask)


def _mend_classes(objects: list[Detection], before: list[tuple[int, str]], models: Sequence[Labels]) -> None:
    """Where a probe has changed only one of an object's label and class id, the other follows."""
    ids = {
        name: class_id
        for labels in reversed(models)
        for class_id, name in reversed(labels.items())
        if class_id not in labels.merged
    }
    for found, (class_id, label) in zip(objects, before, strict=True):
        if found.class_id == class_id and found.label != label:
            new = NEW_LABELS + zlib.crc32(str(found.label).encode(errors="replace")) % NEW_LABELS
            found.class_id = ids.get(str(found.label), new)
        elif found.class_id != class_id and found.label == label:
            found.label = next((x for x in models if x[class_id] == label), models[0])[found.class_id]


def _mend_objects(frames: list[Frame]) -> None:
    """Each frame's objects are a list of Detections again. Raises if any had to be taken out."""
    strange = None
    for frame in frames:
        if type(frame.objects) is not list or not {Detection}.issuperset(map(type, frame.objects)):
            given, frame.objects = frame.objects, []
            for item in given if isinstance(given, Iterable) else [given]:
                if isinstance(item, Detection):
                    frame.objects.append(item)
                else:
                    strange = type(item).__name__
    if strange:
        raise ArgumentError(f"it put a {strange} into frame.objects; that is a list of camloom.Detection")
