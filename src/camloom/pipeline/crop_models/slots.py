"""Arrays with a row for each object that the crop models remember."""

from typing import Any

import numpy as np

NONE = -1


def grown(array: Any, rows: int) -> Any:
    """With at least that many rows. New ones are zero."""
    if len(array) >= rows:
        return array
    return np.concatenate([array, np.zeros((rows - len(array), *array.shape[1:]), array.dtype)])


class Slots:
    """Row numbers to lend. They grow to the most that were ever in use at once."""

    def __init__(self) -> None:
        self.count, self._free = 0, np.empty(0, np.int64)

    def take(self, count: int) -> Any:
        if len(self._free) < count:
            more = max(count - len(self._free), self.count // 2)
            self._free, self.count = np.concatenate([self.count + np.arange(more), self._free]), self.count + more
        self._free, taken = np.split(self._free, [len(self._free) - count])
        return taken

    def give_back(self, *slots: Any) -> None:
        self._free = np.concatenate([self._free, *slots])
