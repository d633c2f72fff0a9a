"""Calling functions in a child process, which any of them may crash or hang."""

import faulthandler
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from camloom.errors import CamloomError, one_line


class Failure(NamedTuple):
    cause: str


def isolated(calls: Sequence[Callable[[], Any]], timeout_s: float) -> Iterator[Any]:
    """Each call's result, or a Failure. One child makes them all, and a new one goes on where it was lost.

    The child is forked, so the caller must not have started threads or CUDA. What it prints is dropped.
    """
    done = 0
    while done < len(calls):
        ours, theirs = multiprocessing.Pipe(duplex=False)
        child = multiprocessing.get_context("fork").Process(target=_make, args=(calls[done:], theirs))
        child.start()
        theirs.close()
        try:
            while done < len(calls):
                done += 1
                if not ours.poll(timeout_s):
                    yield Failure(f"it gave no answer in {timeout_s:g} s")
                    break
                yield ours.recv()
        except EOFError:
            child.join(timeout_s)
            code = child.exitcode or 0
            yield Failure(f"it ended Python: {signal.strsignal(-code) if code < 0 else f'status {code}'}")
        finally:
            child.kill()
            child.join()
            ours.close()


def _make(calls: Sequence[Callable[[], Any]], pipe: Connection) -> None:
    faulthandler.disable()
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    for call in calls:
        try:
            pipe.send(call())
        except CamloomError as error:
            pipe.send(Failure(str(error)))
        except Exception as error:
            pipe.send(Failure(f"{type(error).__name__}: {one_line(error, 200)}"))
