"""A decode thread without its thread and its reader, so that a test gives the reports, the rounds and the time."""

import ctypes
import time
from collections import defaultdict
from types import SimpleNamespace

from msgspec.structs import replace

from camloom.runtime.cpu import kernel
from camloom.video.batcher import Batcher
from camloom.video.camera import Camera
from camloom.video.decode import rounds
from camloom.video.decode.nvdec.decoders import Decoders
from camloom.video.decode.state import OPENING
from camloom.video.decode.thread import DecodeThread, Shared
from camloom.video.ipc.messages import Opened
from camloom.video.reader.demux import demux
from camloom.video.source import Source
from camloom.video.sources import resolve


@kernel
def one_round(address, now):
    return rounds.one_round(address, now)


def reports_of(path, live=False):
    reports = list(demux(0, resolve(path)[0]))
    return [replace(report, live=live) if isinstance(report, Opened) else report for report in reports]


class Driven(DecodeThread):
    """`frames` has each camera's, with what `look` has made of each picture while it was there."""

    def __init__(self, gpu=None, look=lambda frame: None, max_frames=None, takes=True):
        self.batcher, self.notices, self.faults, self.frames = Batcher(64, 0), [], [], defaultdict(list)
        self.decoders = gpu and Decoders(gpu, 4, self.faults.append)
        self._look, self._count, self._takes = look, 0, takes
        callbacks = lambda _, notice: self.notices.append(notice), self.batcher.leave, self.faults.append
        super().__init__(0, Shared(self.batcher, gpu, self.decoders, max_frames, *callbacks))
        self._set_up()

    def _connect(self):
        self._link = SimpleNamespace(close=lambda: None)

    def new_camera(self, live=False, **options):
        camera, self._count = (
            Camera(self._count, str(self._count), Source("video", (), "", **options), live),
            self._count + 1,
        )
        self.batcher.join(camera)
        self._add(camera)
        if self.decoders:
            self.decoders.expect(len(self._streams))
        return camera

    def stream(self, camera):
        return self._streams[camera.id]

    def receive(self, camera, *reports):
        for report in reports:
            self._report(replace(report, camera=camera.id))

    def take_in(self, data):
        """Whether the reader is then taken for lost."""
        rounds.take_in(self._address, ctypes.cast(data, ctypes.c_void_p).value, len(data))
        return bool(self._state.lost)

    def step(self, now=0.0, waits=True):
        """One round, once no decoder is being opened. Whether anything was to be done."""
        deadline = time.monotonic() + 60
        while (
            self._requests or self._away or (waits and any(x.state.decoder == OPENING for x in self._streams.values()))
        ):
            assert not self.faults and time.monotonic() < deadline
            self._requests.popleft()() if self._requests else time.sleep(0.001)
        outcome = one_round(self._address, float(now))
        has_work = bool(outcome == rounds.WORK or self._state.called_count or self._away)
        self._follow_up()
        while self._takes and self.batcher.state.count:
            for frame in self.batcher.take()[1]:
                self.frames[frame.camera].append(
                    SimpleNamespace(number=frame.number, pts_s=frame.pts_s, seen=self._look(frame))
                )
        return has_work

    def run(self, now=0.0):
        while self.step(now):
            pass

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tear_down()
        self.close()
        self.batcher.clear()
        if self.decoders:
            self.decoders.close()
        assert not self.faults
