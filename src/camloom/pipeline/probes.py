"""The user's probes, on each batch of results."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from camloom.config import Settings
from camloom.errors import ArgumentError
from camloom.pipeline.results import Detection, Frame
from camloom.pipeline.usercode import Failed, UserCode


def load_probes(settings: Settings) -> list[UserCode]:
    probes: list[UserCode] = []
    for given in settings.probe or ():
        probes.append(UserCode("probe", given, [each.stage for each in probes]))
    return probes


def run_probes(probes: list[UserCode], frames: list[Frame]) -> None:
    mend = partial(_mend_objects, frames)
    for probe in probes:
        with suppress(Failed):
            probe(frames.copy(), len(frames), mend)


def _mend_objects(frames: list[Frame], _: object) -> None:
    """After a probe: each frame's objects are a list of Detections again. Raises if any had to be taken out."""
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
