"""`out` as a CSV file, with a row for each object and for each zone or line event."""

import os
import sqlite3

from camloom.config import Settings
from camloom.errors import OutputError
from camloom.pipeline.sinks.events import EventWriter
from camloom.pipeline.sinks.lines import as_list
from camloom.pipeline.sinks.tables.database import FRAMES, extracted

BOM = "\ufeff"  # without which Excel takes the file for the machine's own code page
_COLUMNS = {
    "utc": f"strftime('%Y-%m-%d %H:%M:%f', {extracted('f', 'time')}, 'unixepoch')",
    **{key: extracted("f", key) for key in ("camera", "frame", "pts_s")},
    "type": f"coalesce({extracted('x', 'type')}, 'object')",
    **{key: extracted("x", key) for key in ("label", "class_id", "score", "track_id")},
    **{name: extracted("x", f"box[{side}]") for side, name in enumerate(("x1", "y1", "x2", "y2"))},
    "text": f"coalesce({extracted('x', 'text', 'children[0].text')})",
    **{key: extracted("x", key) for key in ("model", "name", "direction", "dwell_s", "snapshot", "clip")},
    **{key: extracted("f", key) for key in ("file", "run")},
}
_HEADER = f"{BOM}{','.join(_COLUMNS)}\r\n".encode()


def row_of(*columns: str) -> str:
    """SQL for one line. Text that a spreadsheet would take for a formula gets an apostrophe before it."""
    cells = (
        f"""CASE typeof({x}) WHEN 'null' THEN '' WHEN 'text' THEN '"' """
        f"""|| CASE WHEN substr(ltrim({x}, char(9, 10, 13, 32)), 1, 1) IN ('=', '+', '-', '@') THEN '''' ELSE '' END """
        f"""|| replace(replace(replace({x}, '"', '""'), char(10), ' '), char(13), ' ') || '"' ELSE {x} END"""
        for x in columns
    )
    return " || ',' || ".join(cells) + " || char(13, 10)"


# The LIMIT keeps SQLite from extracting a value anew at each mention.
_ROWS = (
    f"SELECT CAST(group_concat({row_of(*_COLUMNS)}, '') AS BLOB) FROM "
    f"(SELECT {', '.join(f'{value} AS {name}' for name, value in _COLUMNS.items())} FROM {FRAMES} "
    """CROSS JOIN json_each('["$.objects", "$.events"]') AS part CROSS JOIN json_each(f.value, part.value) AS x """
    "WHERE x.type = 'object' LIMIT -1)"
)


class CsvWriter(EventWriter):
    """Every file begins with the header, a rotated one too."""

    def __init__(self, target: str, settings: Settings) -> None:
        super().__init__(target, settings)
        self._has_header = False
        self._database: sqlite3.Connection | None = None
        if settings.append and self._path and self._path.is_file():
            with self._path.open("rb") as file:
                if (first := file.readline(len(_HEADER))) and first.strip() != _HEADER.strip():
                    raise OutputError(f"{self._subject}: its first line is not camloom's header; name another file")

    def write(self, lines: bytes) -> None:
        self._database = self._database or sqlite3.connect(":memory:", check_same_thread=False)
        try:
            super().write(self._database.execute(_ROWS, [as_list(lines)]).fetchone()[0] or b"")
        except (OutputError, sqlite3.Error) as error:
            self.unwritten = lines.count(b"\n")
            raise OutputError(str(error)) from None

    def _write_whole(self, descriptor: int, lines: bytes) -> None:
        is_new = not os.fstat(descriptor).st_size if self._file else not self._has_header
        super()._write_whole(descriptor, _HEADER * is_new + lines)
        self._has_header = True

    def close(self) -> None:
        database, self._database = self._database, None
        if database:
            database.close()
        super().close()
