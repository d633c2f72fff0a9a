"""The threads that run batches, and the order in which their results leave."""

import queue
import threading
import time
from concurrent.futures import Future, wait
from contextlib import suppress

from camloom.devices import cpu_count
from camloom.engine import Capability
from camloom.pipeline.execution.stages import Stages
from camloom.pipeline.execution.turns import Abandoned
from camloom.pipeline.results.batch import Batch
from camloom.video.batcher import Batcher
from camloom.video.frames import UNREAD, Frames

_GPU_WORKERS = 3  # one batch running, one queued behind it, and one being turned into objects
_MAX_CPU_WORKERS = 64
_TRIAL_S = 2.0  # for which a new model waits for frames to be tried on
_STALE_S = 0.5  # a batch that waits longer for the consumer shows that the consumer is too slow


class Workers:
    """Only a few finished batches may wait for the consumer, so a slow one holds cameras back and costs no memory."""

    def __init__(self, stages: Stages, batcher: Batcher, may_thin: bool) -> None:
        self._stages, self._may_thin = stages, may_thin
        self._batcher, self._gpu = batcher, stages.model.engine.gpu
        stages.prepare(count := _count_for(stages))
        self._room: queue.SimpleQueue[None] = queue.SimpleQueue()  # a token for each batch that may be under way
        self._make_room(count + 1)
        self._taking = threading.Lock()
        self._finished: queue.SimpleQueue[None] = queue.SimpleQueue()  # wakes the consumer
        self._batches: dict[int, tuple[float, Batch, Stages]] = {}
        self._gate, self._running, self._taken = threading.Lock(), set[int](), 0
        self._borrower: Future[Frames] | None = None
        self._fault: BaseException | None = None
        self._delivered = 0
        self._threads = [
            threading.Thread(target=self._work, args=(index,), name="camloom-infer", daemon=True)
            for index in range(count)
        ]

    def _make_room(self, batches: int) -> None:
        for _ in range(batches):
            self._room.put(None)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def prepare(self, stages: Stages) -> None:
        """Warm other stages up, and try their model on real frames, while the present ones go on."""
        self._use_gpu()
        stages.prepare(len(self._stages.detectors), self._stages)
        if stages.model is not self._stages.model:
            self._borrower = borrower = Future[Frames]()
            has_come = wait([borrower], _TRIAL_S * bool(self._taken)).done
            self._borrower = None
            if has_come:
                stages.try_on(borrower.result())

    def replace(self, stages: Stages) -> None:
        """From the next batch on, which waits for those that are running."""
        with self._gate:
            while self._running and not self._fault:
                time.sleep(0.001)
            stages.begin_at(self._taken)
            self._stages = stages

    @property
    def drained(self) -> bool:
        return self._fault is None and self._batcher.is_drained(self._delivered)

    def next(self, timeout_s: float) -> Batch | None:
        """The next batch in order, or None if it has not come yet. Raises what went wrong in any other thread."""
        if self._delivered not in self._batches:
            if self._fault:
                raise self._fault
            try:
                self._finished.get(timeout=timeout_s)
            except queue.Empty:
                return None
        while not self._finished.empty():
            self._finished.get()
        if self._delivered not in self._batches:
            return None
        finished_s, batch = self._pop()
        batches, is_stale = [batch], time.monotonic() - finished_s > _STALE_S and batch.decoded.has_live
        for _ in range(len(self._batches) * (is_stale and self._may_thin)):
            if self._delivered in self._batches:
                batches.append(self._pop()[1])
        for batch in batches:
            if not batch:  # the user's head raised
                batch.decoded.count_as(UNREAD)
                batch.decoded.let_go()
        return _newest(batches) if is_stale and self._may_thin else batch

    def _pop(self) -> tuple[float, Batch]:
        self._delivered += 1
        self._room.put(None)
        finished_s, batch, stages = self._batches.pop(self._delivered - 1)
        stages.finish(batch)
        return finished_s, batch

    def fail(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._finished.put(None)
        self._batcher.close()
        self._stages.abandon()

    def _use_gpu(self) -> None:
        if self._gpu is not None:
            import cupy

            cupy.cuda.Device(self._gpu).use()
            cupy.cuda.runtime.setDevice(self._gpu)  # gives a new thread its context

    def _work(self, index: int) -> None:
        try:
            self._use_gpu()
            with suppress(Abandoned):
                while self._run_one(index):
                    pass
        except BaseException as error:
            self.fail(error)

    def _run_one(self, index: int) -> bool:
        self._room.get()
        with self._taking:
            if (taken := self._batcher.take()) is None:
                return False
            number, frames = taken
            with self._gate:
                stages, self._taken = self._stages, number + 1
                self._running.add(number)
            if (borrower := self._borrower) and not borrower.done():
                borrower.set_result(frames.copy())
        try:
            batch = stages.run(number, frames, stages.detectors[index])
        finally:
            self._running.remove(number)
        self._batches[number] = time.monotonic(), batch, stages
        self._finished.put(None)
        return True

    def close(self) -> None:
        self._batcher.close()
        self._stages.abandon()
        self._make_room(len(self._threads))
        for thread in self._threads:
            while thread.is_alive() and not any(code.hang() for code in self._stages.user_code):
                thread.join(0.1)
        self._threads.clear()
        self._batches.clear()


def _count_for(stages: Stages) -> int:
    engine = stages.model.engine
    if engine.gpu is not None:
        return _GPU_WORKERS + bool(stages.steps)  # and one that waits for its crops
    # Other back ends spread one run over all cores by themselves.
    return min(cpu_count(), _MAX_CPU_WORKERS) if Capability.PARALLEL_CALLS in engine.capabilities else 1


def _newest(batches: list[Batch]) -> Batch:
    """One batch with every frame of the files, but only the last of each live camera. That takes the others' events."""
    results = [result for batch in filter(None, batches) for result in zip(batch.decoded, batch.frames, strict=True)]
    last = {decoded.camera: frame for decoded, frame in results}
    for decoded, frame in reversed(results):
        if decoded.camera.live and frame is not last[decoded.camera]:
            decoded.camera.counters.superseded += 1
            last[decoded.camera].events[:0] = frame.events
    kept = [(decoded, frame) for decoded, frame in results if not decoded.camera.live or frame is last[decoded.camera]]
    for batch in batches:
        batch.decoded.let_go()
    return Batch.of([frame for _, frame in kept], Frames.of([decoded for decoded, _ in kept]))
