"""Each frame's position in its source, through reordering, damage and gaps."""

from collections import deque
from itertools import islice, takewhile

from camloom.video.camera import Camera
from camloom.video.messages import Packet

_MAX_HELD = 64  # more than any decoder holds back; the rest gave no frame


class Numbering:
    """Matches frames to the packets that they came from, and counts the packets that gave none as skipped.

    A lost frame leaves a hole in the numbers. Decoders lose some without a word, and those are found when a
    later frame comes out. They leave holes only after known trouble, since a sound stream also has packets that
    show nothing, such as a frame's second field.
    """

    def __init__(self, camera: Camera) -> None:
        self.in_decode_order = False  # the packets' times count packets, whatever order their frames are shown in
        self._camera = camera
        self._next = camera.source.resume.frame if camera.source.resume.live else 0
        self._held: deque[tuple[int | None, bool]] = deque()  # each packet's time, and whether it is a keyframe
        self._holes: list[int] = []  # the times of damaged frames that are not yet due
        self._overtaken: deque[int] = deque(maxlen=_MAX_HELD)  # damage makes a decoder lose its order
        self._troubled = False

    def hold(self, packet: Packet) -> None:
        """The decoder has taken a packet."""
        self._held.append((packet.pts_us, packet.key))
        if (self.in_decode_order or packet.pts_us is None) and not packet.key:
            self._camera.regular = 0  # after a gap, nothing would tell which frames an open GOP has lost
        if len(self._held) > _MAX_HELD:
            self._held.popleft()
            self._lose(1)

    def take(self, pts_us: int | None) -> tuple[int, int | None] | None:
        """The number and time of a frame that came out. None if it comes too late, and is already counted as lost."""
        held = self._held
        if pts_us in self._overtaken:
            return None
        if not held:  # some packets hold two frames
            self._camera.received += 1
            self._note_irregular()
        elif self.in_decode_order:
            pts_us = held.popleft()[0]
        elif pts_us is not None and (pts_us, True) in held:
            self._settle_before(pts_us)
        elif (pts_us, False) in held:
            held.remove((pts_us, False))
            if self._troubled and pts_us is not None:
                self._overtaken += self._drop_before(pts_us)
        else:
            held.popleft()
        if self._holes:
            later = [hole for hole in self._holes if pts_us is not None and hole > pts_us]
            self._next, self._holes = self._next + len(self._holes) - len(later), later
        self._next += 1
        return self._next - 1, pts_us

    def _settle_before(self, pts_us: int) -> None:
        """A keyframe is out, so whatever is shown before it and has not come out never will."""
        at = self._held.index((pts_us, True))
        self._held = deque(islice(self._held, at + 1, None))
        self._lose(at)
        self._drop_before(pts_us)  # the leading frames of an open GOP
        self._overtaken.clear()
        self._troubled = bool(self._holes) and max(self._holes) > pts_us

    def _drop_before(self, pts_us: int) -> list[int]:
        """Give up on earlier frames, and return their times. Beyond the next keyframe, time may have jumped."""
        near = takewhile(lambda entry: not entry[1], self._held)
        earlier = [time for time, _ in near if time is not None and time < pts_us]
        for time in earlier:
            self._held.remove((time, False))
        self._lose(len(earlier))
        return earlier

    def _note_irregular(self) -> None:
        self._camera.regular = min(self._camera.regular, max(self._next - _MAX_HELD, 0))

    def _lose(self, count: int) -> None:
        if count:
            self._note_irregular()
        self._camera.skipped += count
        self._next += count if self._troubled else 0

    def damaged(self, pts_us: int | None) -> None:
        self._note_irregular()
        self._camera.errors += 1
        self._camera.skipped += 1
        self._troubled = True
        if pts_us is None or not self._held or len(self._holes) >= _MAX_HELD:
            self._next += 1
        else:
            self._holes.append(pts_us)

    def orphans(self, count: int) -> None:
        """Packets without their keyframe. If a file merely starts that way, its numbers begin after them."""
        self._lose(count)

    def gap(self, count: int) -> None:
        self._next += count
        self._troubled = True

    def flushed(self) -> None:
        """The decoder holds nothing any more."""
        self._lose(len(self._held))
        self._next += len(self._holes)
        self._held.clear()
        self._holes.clear()
        self._overtaken.clear()
