"""Decoders whose streams have ended, kept for the next stream of the same kind.

Making one holds up the GPU's other decoders for some 50 ms, and each that is made anew leaves the process about a
megabyte larger, because the driver's blocks land on pages that have been used. So a camera that comes back, or takes
another's place, gets an old one.
"""

from collections import deque
from collections.abc import Hashable
from contextlib import suppress
from typing import Any

MOST = 8


class Spares:
    """Without a lock, since `keep` is called from finalisers. The oldest goes first when there are too many."""

    def __init__(self) -> None:
        self._kept: deque[tuple[Hashable, Any]] = deque(maxlen=MOST)

    def keep(self, kind: Hashable, decoder: Any) -> None:
        self._kept.append((kind, decoder))

    def take(self, kind: Hashable) -> Any:
        for entry in reversed(self._kept.copy()):
            if entry[0] == kind:
                with suppress(ValueError, IndexError):  # another lane came between
                    self._kept.remove(entry)
                    return entry[1]
        return None

    def clear(self) -> bool:
        """Whether there were any."""
        had = bool(self._kept)
        self._kept.clear()
        return had
