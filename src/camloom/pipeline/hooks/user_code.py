"""The user's own functions in a pipeline: each is timed by name, and can neither end the run nor flood the log."""

import inspect
import logging
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from camloom.errors import ArgumentError, one_line, quoted, without_secrets
from camloom.importing import import_named, import_source
from camloom.timing import Timer

log = logging.getLogger("camloom")
HANG_S = 10.0
_LOG_EVERY_S = 60.0
_STACK_FRAMES = 12
_OURS = f"{Path(__file__).parents[1]}/"


class Failed(Exception):
    """The function raised, which has been counted and reported. The message says what and where."""


class UserCode:
    """A probe, a head or a sink. Calls take turns, so the function need not be thread-safe."""

    def __init__(self, kind: str, given: Any, taken: Iterable[str] = ()) -> None:
        function = _imported(kind, given) if isinstance(given, str) else given
        _check(kind, function)
        self.function: Callable[[Any], Any] = function
        inner = getattr(function, "func", function)  # of a partial
        name = str(getattr(inner, "__name__", type(inner).__name__)).strip("<>")[:64]
        names = [name, *(f"{name}-{number}" for number in range(2, 100))]
        self.name = next(each for each in names if f"{kind}:{each}" not in set(taken))
        self.stage, self.title = f"{kind}:{self.name}", f'{kind} "{self.name}"'
        self.timer, self.hangs, self._takes = Timer(), 0, _takes(kind)
        self.holds_up: Callable[[], bool] = lambda: True  # whether the cameras wait for a call
        self._turn = threading.Lock()
        self._running: tuple[int, float] | None = None  # a thread, and since when
        self._reported: tuple[int, float] | None = None
        self._logged_s = -_LOG_EVERY_S
        self._hang_logged_s = -_LOG_EVERY_S

    def __call__(self, argument: Any, frames: int, after: Callable[[Any], Any] = id) -> Any:
        """Raises Failed. `after` gets the result, or None if it raised, and what it raises is the function's fault."""
        with self._turn:
            start = self.timer.start()
            self._running = threading.get_ident(), start[0]
            try:
                try:
                    result = self.function(argument)
                except BaseException:
                    with suppress(Exception):
                        after(None)
                    raise
                return after(result)
            except (Exception, SystemExit) as error:  # a probe that wants to end the run has pipeline.stop()
                raise Failed(self._report(error, argument)) from None
            finally:
                self._running = None
                self.timer.stop(start, frames)

    def _report(self, error: BaseException, argument: Any) -> str:
        self.timer.errors += 1
        place = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)][1:]
        theirs = [(file, line) for file, line in place if not file.startswith(_OURS)]
        where = f' at "{theirs[0][0]}", line {theirs[0][1]}' if theirs else ""
        text = without_secrets(f"raised {type(error).__name__}{where}: {one_line(error)}")
        if isinstance(error, AttributeError) and error.obj is argument:  # as from one that was written for one frame
            text += f" (it is given {self._takes})"
        if (now := time.monotonic()) - self._logged_s >= _LOG_EVERY_S or self.timer.errors == 1:
            self._logged_s = now
            log.warning("%s %s; the run goes on (errors so far: %d)", self.title, text, self.timer.errors)
        return f"it {text}"

    @property
    def running_s(self) -> float:
        """How long the present call has taken; 0 between calls."""
        running = self._running
        return time.monotonic() - running[1] if running else 0.0

    def hang(self) -> str | None:
        if (seconds := self.running_s) > HANG_S:
            return f"{self.title} has not returned for {seconds:.0f} s"
        return None

    def report_hang(self) -> None:
        """Count a call that hangs, and log its stack."""
        running, text = self._running, self.hang()
        if not (running and text) or running == self._reported:
            return
        self._reported, self.hangs = running, self.hangs + 1
        if time.monotonic() - self._hang_logged_s < _LOG_EVERY_S and self.hangs > 1:
            return
        self._hang_logged_s = time.monotonic()
        effect = "holds up every camera" if self.holds_up() else "its frames pile up"
        log.warning("%s, and %s. It is at:\n%s", text, effect, _stack_of(running[0]))

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Log the stack of the first long call. It is not counted as a hang, since the function may be compiling."""
        done, thread = threading.Event(), threading.get_ident()

        def watch() -> None:
            while not done.wait(HANG_S / 10):
                if text := self.hang():
                    log.warning("%s, and the start waits for it. It is at:\n%s", text, _stack_of(thread))
                    return

        watcher = threading.Thread(target=watch, name="camloom-warm-up", daemon=True)
        watcher.start()
        try:
            yield
        finally:
            done.set()
            watcher.join()


def _stack_of(thread: int) -> str:
    """From the user's function on."""
    stack = traceback.extract_stack(sys._current_frames().get(thread))
    ours = max((index for index, frame in enumerate(stack) if frame.filename == __file__), default=-1)
    return without_secrets("".join(traceback.format_list(stack[ours + 1 :][-_STACK_FRAMES:])).rstrip())


def _imported(kind: str, text: str) -> Any:
    """What "FILE.py:FUNCTION" names. A file alone is refused, with the functions that it defines."""
    if (file := text.removesuffix(":")).endswith(".py") and Path(file).is_file():
        module = import_source(file, f"the {kind}")
        found = inspect.getmembers(module, lambda x: inspect.isfunction(x) and x.__module__ == module.__name__)
        names = ", ".join(name for name, _ in found if not name.startswith("_"))
        advice = f"use FILE.py:FUNCTION, with one of {names}" if names else "define one, and use FILE.py:FUNCTION"
        raise ArgumentError(f'the {kind} "{file}" names no function; {advice}')
    return import_named(text, f"the {kind}")


def _takes(kind: str) -> str:
    return "the dict of a batch's outputs" if kind == "head" else "the list of a batch's frames"


def _check(kind: str, function: Any) -> None:
    needs = f"it must be a plain function of one argument, {_takes(kind)}"
    lazy = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction, inspect.isclass
    if not callable(function) or any(test(each) for test in lazy for each in (function, type(function).__call__)):
        raise ArgumentError(f"the {kind} is {quoted(function)}; {needs}")
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        raise ArgumentError(
            f"the {kind} {quoted(getattr(function, '__name__', function))} cannot be called; {needs}"
        ) from None
    except ValueError:  # a compiled function, which has no signature
        pass
