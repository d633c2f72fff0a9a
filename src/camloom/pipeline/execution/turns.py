"""Keeping batches in order where a stage remembers."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager


class Abandoned(Exception):
    """An earlier batch will never take its turn."""


class Turns:
    """Threads pass one place in the order of their batches' numbers."""

    def __init__(self) -> None:
        self.next, self._changed, self._is_abandoned = 0, threading.Condition(), False

    @contextmanager
    def taken(self, number: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self.next == number or self._is_abandoned)
            if self.next != number:
                raise Abandoned
        yield
        with self._changed:
            self.next += 1
            self._changed.notify_all()

    def abandon(self) -> None:
        with self._changed:
            self._is_abandoned = True
            self._changed.notify_all()
