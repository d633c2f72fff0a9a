"""Thresholds and NMS for a whole batch: by suppress.c where that has been built, and by NumPy elsewhere.

Both give a float32 row for each object: picture, x1, y1, x2, y2, score, class id, and the output's row. They come
picture by picture, best score first. `rules` has a row of score, IoU and new class id for each class, and a last one
for all further classes.
"""

from __future__ import annotations

import ctypes
import logging
import math
import platform
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from camloom.deepstream.binding import Output
from camloom.deepstream.portable.layouts import RowLayout

log = logging.getLogger("camloom")
LIBRARY = f"suppress-{platform.machine()}.so"
BUILD = f"cc -O2 -ffp-contract=off -fno-stack-protector -shared -fPIC -nostdlib suppress.c -o {LIBRARY}"
PICTURE, BOX, SCORE, CLASS, ROW = 0, slice(1, 5), 5, 6, 7
_CANDIDATE_BYTES = 40


def load_kernel() -> Any:
    """None if it has not been built for this processor."""
    folder = Path(__file__).resolve().parent
    try:
        kernel = ctypes.PyDLL(str(folder / LIBRARY)).camloom_suppress  # it keeps the GIL, which is slow to get back
    except OSError:
        log.warning('the probe decodes with NumPy alone; for its full speed, run in "%s": %s', folder, BUILD)
        return None
    pointer, whole = ctypes.c_void_p, ctypes.c_int
    kernel.argtypes = pointer, whole, pointer, pointer, whole, ctypes.c_float, whole, pointer, pointer
    return kernel


class Suppressor:
    """For one output and one thread. A result lasts until the next call."""

    def __init__(self, kernel: Any, output: Output, layout: RowLayout, rules: Any, most: int) -> None:
        self._kernel, self._output, self._layout, self._rules, self._most = kernel, output, layout, rules, most
        self._numbers, self._work = np.array(layout, np.int32), np.empty(layout.rows * _CANDIDATE_BYTES, np.uint8)
        lowest = float(rules[:, 0].min())
        self._fixed = self._numbers.ctypes.data, rules.ctypes.data, len(rules) - 1, lowest, most, self._work.ctypes.data
        self._out = np.empty((0, 8), np.float32)

    def __call__(self, addresses: list[int]) -> Any:
        if self._kernel is None:
            return with_numpy(self._gathered(addresses), self._layout, self._rules, self._most)
        if self._output.dtype != np.float32:
            widened = self._gathered(addresses)
            addresses = [row.ctypes.data for row in widened]
        if len(self._out) < len(addresses) * self._most:
            self._out = np.empty((len(addresses) * self._most, 8), np.float32)
        table = np.array(addresses, np.uintp).tobytes()
        return self._out[: self._kernel(table, len(addresses), *self._fixed, self._out.ctypes.data)]

    def _gathered(self, addresses: list[int]) -> Any:
        """np.ctypeslib would make a ctypes type for each shape, and never free it."""
        kind = {"shape": (math.prod(self._output.shape),), "typestr": self._output.dtype.str, "version": 3}
        views = [np.asarray(SimpleNamespace(__array_interface__={**kind, "data": (at, True)})) for at in addresses]
        return np.array(views, np.float32)


def with_numpy(batch: Any, layout: RowLayout, rules: Any, most: int) -> Any:
    """Each round keeps the best box of every class in every picture, and removes what those suppress."""
    with np.errstate(all="ignore"):
        found, limits = _candidates(batch, layout, rules)
        group = found[:, PICTURE].astype(np.int64) << 24 | found[:, CLASS].astype(np.int64)
        left, kept = np.lexsort((-found[:, SCORE], group)), [np.empty(0, np.int64)]
        boxes = np.ascontiguousarray(found[:, BOX].T)
        areas = (boxes[2] - boxes[0]) * (boxes[3] - boxes[1])
        while len(left) and len(kept) <= most:
            groups = group[left]
            leads = np.concatenate([[True], groups[1:] != groups[:-1]])
            kept.append(left[leads])
            best = kept[-1][leads.cumsum() - 1]
            ours, theirs = boxes.take(left, 1), boxes.take(best, 1)
            width, height = np.maximum(np.minimum(ours[2:], theirs[2:]) - np.maximum(ours[:2], theirs[:2]), 0)
            shared = width * height
            left = left[~(leads | (shared / (areas[best] + areas[left] - shared) > limits[best]))]
    found = found[np.concatenate(kept)]
    found = found[np.lexsort((found[:, ROW], -found[:, SCORE], found[:, PICTURE]))]
    return found[ranks(found[:, PICTURE]) < most]


def ranks(keys: Any) -> Any:
    """Each one's place among its equals. `keys` are sorted."""
    return np.arange(len(keys)) - keys.searchsorted(keys)


def _candidates(batch: Any, layout: RowLayout, rules: Any) -> tuple[Any, Any]:
    table = batch[:, int(layout.counted) :]
    if layout.column_step > 1:
        table = table.reshape(len(batch), -1, layout.rows).swapaxes(1, 2)
    else:
        table = table.reshape(len(batch), layout.rows, -1)
    passing = (table[..., 4:].max(2) if layout.first_score == 4 else table[..., 4]) >= rules[:, 0].min()
    if layout.counted:
        passing &= np.arange(1, layout.rows + 1, dtype=np.float32) <= batch[:, :1]
    pictures, indices = np.divmod(np.flatnonzero(passing), layout.rows)
    rows = table[pictures, indices]
    scores = ceilings = rows[:, 4]
    if layout.score_count:
        by_class = rows[:, layout.first_score :]
        class_ids, best = by_class.argmax(1), np.where(np.isfinite(by_class).all(1), by_class.max(1), np.nan)
        scores, ceilings = (best, best) if layout.first_score == 4 else (best * ceilings, ceilings)
    else:
        known = (rows[:, 5] >= 0) & (rows[:, 5] < 1 << 24)
        class_ids, scores = np.where(known, rows[:, 5], 0).astype(np.int64), np.where(known, scores, np.nan)
    lowest, limits, new_ids = rules.take(np.minimum(class_ids, len(rules) - 1), 0).T
    found = np.empty((8, len(rows)), np.float32)
    found[PICTURE], found[BOX], found[SCORE], found[ROW] = pictures, rows[:, :4].T, scores, indices
    found[CLASS] = np.where(new_ids < 0, class_ids, new_ids)
    if not layout.corners:
        half = found[3:5] / 2
        found[3:5] = found[1:3] + half
        found[1:3] -= half
    wanted = np.flatnonzero((scores >= lowest) & (ceilings >= lowest) & np.isfinite(found).all(0))
    return found.take(wanted, 1).T, limits[wanted]
