"""The user's function as a sink."""

import pickle
import threading
import time
from collections.abc import Callable, Sequence

from camloom.errors import one_line
from camloom.pipeline import usercode
from camloom.pipeline.results import Frame
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.outbox import Outbox, Parcel
from camloom.pipeline.usercode import Failed, UserCode
from camloom.video.camera import DecodedFrame

PAUSES_S = (0.2, 1.0)  # before each retry
PATIENCE_S = 60.0  # how long files wait for one call
_BACKLOG = 4  # batches by which files may run ahead, so that little is left at a stop
_HOPELESS = 3  # batches lost in a row, after which files are no longer held up by pauses


class FunctionSink:
    """Calls it on a thread of its own. Batches wait as pickles, which gives their size and a copy for each try."""

    def __init__(self, code: UserCode, may_wait: Callable[[], bool]) -> None:
        self._code, self._may_wait = code, may_wait
        self._outbox = Outbox(code.title)
        self._thread = threading.Thread(target=self._run, name="camloom-sink", daemon=True)
        self._longest_s, self._lost_in_a_row = 0.0, 0
        code.holds_up = lambda: may_wait() and code.running_s < PATIENCE_S and not self._outbox.closed.is_set()

    def start(self) -> None:
        self._thread.start()

    def write(self, frames: Sequence[Frame], decoded: Sequence[DecodedFrame]) -> None:
        try:
            payload = pickle.dumps(list(frames), pickle.HIGHEST_PROTOCOL)
        except Exception as error:  # from the user's own types
            self._outbox.lose(len(frames), f"a probe has put in what cannot be copied ({one_line(error)})")
            return
        self._outbox.wait(_BACKLOG, self._code.holds_up)
        self._outbox.put([Parcel(payload, len(frames))])

    def _run(self) -> None:
        while parcel := self._outbox.take(None):
            hurried = self._lost_in_a_row >= _HOPELESS and self._may_wait()
            problem = self._call(parcel)
            for pause_s in PAUSES_S:
                if problem and not self._outbox.closed.wait(0 if hurried else pause_s):
                    problem = self._call(parcel)
            self._lost_in_a_row = self._lost_in_a_row + 1 if problem else 0
            self._outbox.settle(parcel, problem)

    def _call(self, parcel: Parcel) -> str | None:
        """What went wrong, if anything did."""
        start, problem = time.monotonic(), None
        try:
            self._code(pickle.loads(parcel.payload), parcel.frames)
        except Failed as error:
            problem = str(error)
        except BaseException as error:  # such as asyncio's CancelledError; nobody is above this thread to catch it
            problem = f"it raised {type(error).__name__}"
        self._longest_s, self._outbox.problem = max(self._longest_s, time.monotonic() - start), problem
        return problem

    def delivery(self) -> Delivery:
        delivery = self._outbox.read()
        return delivery._replace(problem=self._code.hang() or delivery.problem)

    def close(self) -> None:
        def is_working() -> bool:
            return self._code.holds_up() and self._code.running_s < max(usercode.HANG_S, 2 * self._longest_s)

        self._outbox.close(is_working)
        if self._thread.ident and not self._code.running_s:
            self._thread.join(1)
