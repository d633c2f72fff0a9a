"""The pairing of rows with columns that has the highest total gain, on a sparse graph.

This is the Hungarian method by shortest paths. Rows come one at a time. Each column has a price, and a row
takes a free column, or moves a chain of other rows along, or stays alone, whichever loses least.
"""

from typing import Any

import numpy as np

from camloom.runtime.cpu import inline, kernel

CHOICES = 8  # columns for each row
SEARCH = 64  # the most rows that a new row may move; the answer is exact in groups of up to this many columns

ROW = np.dtype(
    [("count", "i4"), ("chosen", "i4"), ("columns", "i4", CHOICES), ("gains", "f4", CHOICES)], align=True
)  # `chosen` is a place in `columns`, or -1
COLUMN = np.dtype(
    [("price", "f8"), ("loss", "f8"), ("owner", "i4"), ("from_row", "i4"), ("from_choice", "i4"), ("settled", "?")],
    align=True,
)


@inline
def offer(row: Any, column: int, gain: float) -> None:
    """Add a choice to a row, which keeps its best."""
    place = row.count
    if place == CHOICES:
        place = 0
        for other in range(1, CHOICES):
            if row.gains[other] < row.gains[place]:
                place = other
        if gain <= row.gains[place]:
            return
    else:
        row.count += 1
    row.columns[place], row.gains[place] = column, gain


@kernel
def assign(rows: Any, columns: Any, reached: Any) -> None:
    """Set each row's `chosen` and each column's `owner`. `reached` is scratch: an integer for each column."""
    for column in columns:
        column.price, column.loss, column.owner, column.settled = 0.0, np.inf, -1, False
    for index in range(len(rows)):
        rows[index].chosen = -1
        if rows[index].count:
            _add_row(index, rows, columns, reached)


@inline
def _add_row(new: int, rows: Any, columns: Any, reached: Any) -> None:
    # The best end of a chain so far: the row that moves last and its choice, which is a free column or none.
    least, last_row, last_choice = 0.0, new, -1
    index, base, level, count = new, 0.0, 0.0, 0
    for step in range(SEARCH + 1):
        row = rows[index]
        for choice in range(row.count):
            column = columns[row.columns[choice]]
            loss = base + column.price - row.gains[choice]
            if column.owner < 0:
                if loss < least:
                    least, last_row, last_choice = loss, index, choice
            elif loss < column.loss and not column.settled:
                if column.loss == np.inf:
                    reached[count] = row.columns[choice]
                    count += 1
                column.loss, column.from_row, column.from_choice = loss, index, choice
        level, nearest = least, -1
        for place in range(count):
            column = columns[reached[place]]
            if column.loss < level and not column.settled:
                level, nearest = column.loss, reached[place]
        if nearest < 0 or step == SEARCH:
            break
        column = columns[nearest]
        column.settled, index = True, column.owner
        base = level + rows[index].gains[rows[index].chosen] - column.price
        if base < least:
            least, last_row, last_choice = base, index, -1
    for place in range(count):
        column = columns[reached[place]]
        if column.settled:
            column.price += max(level - column.loss, 0.0)
        column.loss, column.settled = np.inf, False
    _move_chain(last_row, last_choice, rows, columns)


@inline
def _move_chain(index: int, choice: int, rows: Any, columns: Any) -> None:
    """From the chain's end back to the new row: each takes the column that the one before it left."""
    while True:
        row = rows[index]
        left = row.chosen
        row.chosen = choice
        if choice >= 0:
            columns[row.columns[choice]].owner = index
        if left < 0:
            return
        column = columns[row.columns[left]]
        index, choice = column.from_row, column.from_choice
