"""Software decoding beside a GPU's lane.

A frame takes the CPU milliseconds, and in the lane's own rounds every NVDEC camera would wait for each of them.
"""

from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from camloom.video.camera import DecodedFrame
from camloom.video.feed import Feed
from camloom.video.inbox import Inbox

_THREADS = 2  # for each lane; they start only when they are needed


class Offload:
    """A feed has at most one packet here. Until `take_done` gives it back, its lane must not step or close it."""

    def __init__(self, inbox: Inbox, wake: Callable[[], None], on_fault: Callable[[BaseException], None]) -> None:
        self._inbox, self._wake, self._on_fault = inbox, wake, on_fault
        self._threads = ThreadPoolExecutor(_THREADS, "camloom-software")
        self._done: deque[Feed] = deque()
        self.busy: set[Feed] = set()

    def submit(self, feed: Feed) -> None:
        self.busy.add(feed)
        self._threads.submit(self._collect, feed)

    def _collect(self, feed: Feed) -> None:
        try:
            frames: list[DecodedFrame] = []
            start = self._inbox.decoding.start()
            feed.collect(frames)
            if frames:
                self._inbox.decoding.stop(start, len(frames))
                self._inbox.put(frames)
        except BaseException as error:
            self._on_fault(error)
        self._done.append(feed)
        self._wake()

    def take_done(self) -> list[Feed]:
        done = [self._done.popleft() for _ in range(len(self._done))]
        self.busy.difference_update(done)
        return done

    def close(self) -> None:
        self._threads.shutdown()
