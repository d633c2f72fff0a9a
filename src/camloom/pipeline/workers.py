"""The threads that run batches, and the order in which their results leave."""

import threading
import time
from contextlib import nullcontext

from camloom.devices import cpu_count
from camloom.pipeline.custom_head import CustomHead
from camloom.pipeline.detector import Detector, Model
from camloom.pipeline.results import Detection
from camloom.video.camera import DecodedFrame
from camloom.video.inbox import Inbox

Batch = tuple[list[DecodedFrame], list[list[Detection]]]
_GPU_WORKERS = 3  # one batch running, one queued behind it, and one being turned into objects
_MAX_CPU_WORKERS = 64
_STALE_S = 0.5  # a batch that waits longer for the consumer shows that the consumer is too slow


class Workers:
    """Only a few finished batches may wait for the consumer, so a slow one holds cameras back and costs no memory."""

    def __init__(self, model: Model, inbox: Inbox, may_thin: bool) -> None:
        self._may_thin = may_thin
        self._inbox, self._gpu = inbox, model.engine.gpu
        count = _GPU_WORKERS
        if self._gpu is None:  # PyTorch spreads one run over all cores by itself
            count = min(cpu_count(), _MAX_CPU_WORKERS) if model.engine.backend == "onnxruntime" else 1
        self.timers = model.timers()
        code = model.head.code if isinstance(model.head, CustomHead) else None
        self._is_hung = code.hang if code else lambda: None
        detectors = [Detector(model, self.timers) for _ in range(count)]
        with code.warming_up() if code else nullcontext():
            for detector in detectors[:1] if self._gpu is None else detectors:
                detector.warm_up()
        self._room = threading.Semaphore(count + 1)
        self._taking = threading.Lock()
        self._finished = threading.Condition()
        self._batches: dict[int, tuple[float, Batch]] = {}
        self._fault: BaseException | None = None
        self._delivered = 0
        self._threads = [
            threading.Thread(target=self._work, args=(detector,), name="camloom-infer", daemon=True)
            for detector in detectors
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    @property
    def drained(self) -> bool:
        return self._fault is None and self._inbox.is_drained(self._delivered)

    def next(self, timeout_s: float) -> Batch | None:
        """The next batch in order, or None after the timeout. Raises what went wrong in any other thread."""
        with self._finished:
            self._finished.wait_for(lambda: self._delivered in self._batches or self._fault, timeout_s)
            if self._delivered not in self._batches:
                if self._fault:
                    raise self._fault
                return None
            finished_s, batch = self._pop()
            if self._may_thin and time.monotonic() - finished_s > _STALE_S and any(x.camera.live for x in batch[0]):
                batches = [batch]
                while self._delivered in self._batches:
                    batches.append(self._pop()[1])
                return _newest(batches)
            return batch

    def _pop(self) -> tuple[float, Batch]:
        self._delivered += 1
        self._room.release()
        return self._batches.pop(self._delivered - 1)

    def fail(self, error: BaseException) -> None:
        with self._finished:
            self._fault = self._fault or error
            self._finished.notify()
        self._inbox.close()

    def _work(self, detector: Detector) -> None:
        try:
            if self._gpu is not None:
                import cupy

                cupy.cuda.Device(self._gpu).use()
            while self._run_one(detector):
                pass
        except BaseException as error:
            self.fail(error)

    def _run_one(self, detector: Detector) -> bool:
        self._room.acquire()
        with self._taking:
            taken = self._inbox.take()
        if taken is None:
            return False
        number, frames = taken
        objects = detector.detect([frame.picture for frame in frames])
        with self._finished:
            for frame in frames if objects is None else ():
                frame.camera.unread += 1
            self._batches[number] = time.monotonic(), ([], []) if objects is None else (frames, objects)
            self._finished.notify()
        return True

    def close(self) -> None:
        self._inbox.close()
        self._room.release(len(self._threads) or 1)
        for thread in self._threads:
            while thread.is_alive() and not self._is_hung():
                thread.join(0.1)
        self._threads.clear()
        self._batches.clear()


def _newest(batches: list[Batch]) -> Batch:
    """One batch with every frame of the files, but only the last of each live camera."""
    results = [result for batch in batches for result in zip(*batch, strict=True)]
    last = {frame.camera: frame for frame, _ in results}
    kept: Batch = [], []
    for frame, objects in results:
        if frame.camera.live and frame is not last[frame.camera]:
            frame.camera.superseded += 1
        else:
            kept[0].append(frame)
            kept[1].append(objects)
    return kept
