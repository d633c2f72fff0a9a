"""One run in a terminal or a service: logging, signals, and the display from start to summary."""

import logging
import signal
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console

from camloom.cli.display import progress, summarise
from camloom.errors import ArgumentError, OutputError

if TYPE_CHECKING:
    from camloom import Pipeline

STOP_S = 20  # from a signal to the end of the run


class _Lines(logging.Handler):
    """Through the console, so that a line lands above a live display. Its text is never read as markup."""

    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        serious = record.levelno >= logging.WARNING
        line = f"camloom: {'warning: ' if serious else ''}{record.getMessage()}"
        self._console.print(line, style="yellow" if serious else "dim", soft_wrap=True)


class Terminal:
    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.stopped = False
        self._pipeline: Pipeline | None = None
        self._undo = ExitStack()

    def __enter__(self) -> "Terminal":
        log, handler = logging.getLogger("camloom"), _Lines(self.console)
        self._undo.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        self._undo.callback(log.removeHandler, handler)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self._undo.callback(signal.signal, number, signal.signal(number, self._interrupt))
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        self._undo.close()
        if isinstance(error, _GaveUp):
            raise OutputError(f"the run had not ended {STOP_S} s after the signal; {error}") from None

    def _give_up(self, *_: Any) -> None:
        hangs = [text for code in getattr(self._pipeline, "user_code", ()) if (text := code.hang())]
        raise _GaveUp("; ".join(hangs) or "check that its output is being read")

    def _interrupt(self, *_: Any) -> None:
        """The first signal lets a running pipeline finish what is under way. Any other ends the command at once."""
        if self._pipeline is None or self.stopped:
            raise KeyboardInterrupt
        self.stopped = True
        self._pipeline.stop()
        self._undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, self._give_up))
        self._undo.callback(signal.alarm, 0)
        signal.alarm(STOP_S)

    def watch(self, pipeline: "Pipeline") -> None:
        """Show a pipeline that something else runs. The first signal stops it."""
        self._pipeline = pipeline
        self._undo.enter_context(progress(self.console, pipeline))

    def run(self, pipeline: "Pipeline") -> None:
        """Run the pipeline to its end, and close it."""
        self._pipeline, started = pipeline, time.monotonic()
        try:
            with pipeline, progress(self.console, pipeline):
                if not (pipeline.stats() or pipeline.stays_open):
                    raise ArgumentError("there are no cameras; list them under the cameras key, as NAME: SOURCE lines")
                pipeline.run()
        finally:
            summarise(self.console, pipeline, time.monotonic() - started)


@contextmanager
def working(layers: Iterable[str] | None) -> Iterator[None]:
    """For a command with no pipeline: notices are shown, and the user's layers are defined."""
    from camloom.importing import import_source

    with Terminal():
        for module in layers or ():
            import_source(module, "the layers")
        yield


class _GaveUp(BaseException):
    """Not an Exception, which would count as the fault of a probe that it interrupts."""
