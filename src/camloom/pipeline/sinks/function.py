"""The user's function as a sink."""

import inspect
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from camloom.errors import one_line
from camloom.pipeline.hooks import user_code as usercode
from camloom.pipeline.hooks.user_code import Failed, UserCode
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.sinks.delivery import Delivery
from camloom.pipeline.sinks.names import escaped
from camloom.pipeline.sinks.spool import Spool, Spooled

FIRST_PAUSE_S, LAST_PAUSE_S = 0.2, 5.0  # between the tries of a batch
PATIENCE_S = 60.0  # how long files wait for one call
_BACKLOG = 4  # batches by which files may run ahead, so that little is left at a stop
_TRIES = 3  # of a batch that is rejected
_HOPELESS = 3  # batches lost in a row, after which the pauses are left out
_MISTAKES = ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError, ValueError
_BAD_CONTENT = (400, 413, 415, 422)  # HTTP


class FunctionSink:
    """Calls it on a thread of its own, with new frames for each try."""

    def __init__(self, code: UserCode, may_wait: Callable[[], bool]) -> None:
        self._code, self._may_wait = code, may_wait
        self.spool = Spool(code.title)
        file = _file_of(code.function)
        self.identity, self.folder_name = f"{file}:{code.stage}", f"sink-{escaped(f'{file.stem}-{code.name}', '')}"
        self._thread = threading.Thread(target=self._run, name="camloom-sink", daemon=True)
        self._hurry = threading.Event()
        self._longest_s, self._lost_in_a_row, self._is_down = 0.0, 0, False
        code.holds_up = lambda: (
            not (self._is_down or self.spool.closed.is_set()) and code.running_s < PATIENCE_S and may_wait()
        )

    def start(self) -> None:
        self._thread.start()

    def write(self, lines: bytes) -> None:
        self.spool.wait(_BACKLOG * lines.count(b"\n"), self._code.holds_up)
        self.spool.put(lines)

    def _run(self) -> None:
        while batch := self.spool.take(None):
            problem = self._deliver(batch)
            self._lost_in_a_row = self._lost_in_a_row + 1 if problem else 0
            self.spool.settle(batch, batch.unsettled, problem)

    def _deliver(self, batch: Spooled) -> str | None:
        """Try until the function takes the batch, or the run ends. Returns the reason if it rejects it for good."""
        pause_s, rejections = FIRST_PAUSE_S, 0
        while (problem := self._call(batch)) and not self.spool.closed.is_set():
            if (rejections := rejections + (not self._is_down)) >= _TRIES:
                break
            if self._is_down or self._lost_in_a_row < _HOPELESS:
                if self._hurry.wait(pause_s):
                    self.spool.closed.wait(min(pause_s, 1.0))
                pause_s = min(2 * pause_s, LAST_PAUSE_S)
            if self.spool.closed.is_set():
                break
        return problem

    def _call(self, batch: Spooled) -> str | None:
        """What went wrong, if anything did."""
        start, problem, is_down = time.monotonic(), None, False
        try:
            self._code(frames_of(batch.lines), batch.unsettled)
        except Failed as error:
            problem, is_down = str(error), not _is_rejection(error.__context__)
        except Exception as error:
            problem = f"a probe has put in what a frame cannot hold ({one_line(error)})"
        except BaseException as error:  # such as asyncio's CancelledError; nobody is above this thread to catch it
            problem, is_down = f"it raised {type(error).__name__}", True
        self._longest_s = max(self._longest_s, time.monotonic() - start)
        self.spool.problem, self._is_down = problem, is_down
        return problem

    def delivery(self) -> Delivery:
        delivery = self.spool.read()
        return delivery._replace(problem=self._code.hang() or delivery.problem)

    def close(self) -> None:
        def is_working() -> bool:
            return self._code.holds_up() and self._code.running_s < max(usercode.HANG_S, 2 * self._longest_s)

        self._hurry.set()
        self.spool.close(self._may_wait(), is_working)
        self.spool.problem = self._code.hang() or self.spool.problem
        if self._thread.ident and not self._code.running_s:
            self._thread.join(1)


def _is_rejection(error: BaseException | None) -> bool:
    """Whether the same batch would fail the same way for ever. Anything else is taken for an outage.

    Trying a later batch could not tell the two apart: most functions send nothing for most batches.
    """
    status = getattr(getattr(error, "response", None), "status_code", None) or getattr(error, "status", None)
    return status in _BAD_CONTENT or (isinstance(error, _MISTAKES) and type(error).__module__ == "builtins")


def _file_of(function: Callable[..., object]) -> Path:
    """Where it is defined, or else the program that passed it. It tells one program's spool from another's."""
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    file = Path(code.co_filename if code else "")
    is_theirs = file.is_file() and not file.is_relative_to(sys.prefix) and not file.is_relative_to(sys.base_prefix)
    return (file if is_theirs else Path(sys.argv[0] if sys.argv else "")).absolute()
