"""Threads that pass one place in the order of their batches' numbers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Abandoned(Exception):
    """An earlier batch will never take its turn."""


class Turns:
    def __init__(self) -> None:
        self._changed, self._next, self._is_abandoned = threading.Condition(), 0, False

    @contextmanager
    def taken(self, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._next == number or self._is_abandoned)
            if self._next != number:
                raise Abandoned
        yield
        with self._changed:
            self._next += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()
