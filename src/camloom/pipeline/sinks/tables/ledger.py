"""The zone and line events in the state folder: their counts by the hour and in all, and the latest of themselves."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from camloom.errors import ArgumentError, OutputError, one_line
from camloom.pipeline.sinks.delivery import Losses
from camloom.pipeline.sinks.lines import as_list, with_events
from camloom.pipeline.sinks.tables import database as sql
from camloom.pipeline.sinks.tables.csv import BOM, row_of
from camloom.video.source import Source

log = logging.getLogger("camloom")

NAME, FORMAT = "history.sqlite", 1
MAX_EVENTS, MAX_DAYS, MAX_ROWS = 1_000_000, 400, 200_000
KINDS = ("in", "out", "entered", "left", "dwell")
_KIND = int.from_bytes(b"LooH", "big")
_FLUSH_S, _PRUNE_S = 0.25, 3600.0
_MAX_WAITING_BYTES = 32 << 20
# A file's counts are not `live`. They are dropped when it is run again, and have no totals.
_SCHEMA = (
    *sql.EVENTS,
    "CREATE TABLE hours (camera TEXT, hour INTEGER, name TEXT, kind TEXT, live INTEGER, count INTEGER, "
    "PRIMARY KEY (camera, hour, name, kind, live)) WITHOUT ROWID",
    "CREATE INDEX hours_by_hour ON hours (hour)",
    "CREATE TABLE totals (camera TEXT, name TEXT, kind TEXT, count INTEGER, PRIMARY KEY (camera, name, kind)) "
    "WITHOUT ROWID",
)
_FRESH = (
    "(SELECT camera, CAST(coalesce(arrived, time) / 3600 AS INTEGER) * 3600 AS hour, name, arrived NOTNULL AS live, "
    "CASE type WHEN 'enter' THEN 'entered' WHEN 'leave' THEN 'left' WHEN 'cross' THEN direction ELSE type END AS kind "
    f"FROM events WHERE id > ?) WHERE kind IN {KINDS} AND camera NOTNULL AND name NOTNULL AND hour NOTNULL"
)
_SUMMED = "DO UPDATE SET count = count + excluded.count"
_COUNT = (
    f"INSERT INTO hours SELECT camera, hour, name, kind, live, count(*) FROM {_FRESH} GROUP BY 1, 2, 3, 4, 5 "
    f"ON CONFLICT (camera, hour, name, kind, live) {_SUMMED}",
    f"INSERT INTO totals SELECT camera, name, kind, count(*) FROM {_FRESH} AND live GROUP BY 1, 2, 3 "
    f"ON CONFLICT (camera, name, kind) {_SUMMED}",
    f"DELETE FROM events WHERE id <= ? - {MAX_EVENTS}",
)
_SUMS = ", ".join(f"""sum(count * (kind = '{kind}')) AS "{kind}\"""" for kind in KINDS)


class Ledger:
    """Its file is made at the first event. A thread of its own commits, so that no camera waits for the disk."""

    def __init__(self, folder: Callable[[], Path]) -> None:
        self.losses, self._folder = Losses("the history in the state folder"), folder
        self._waiting: deque[bytes] = deque()
        self._lock, self._done = threading.RLock(), threading.Event()
        self._database: sqlite3.Connection | None = None
        self._thread = threading.Thread(target=self._run, name="camloom-ledger", daemon=True)
        self._problem, self._pruned_s = "", 0.0

    def start(self) -> None:
        try:
            path = self._folder() / NAME
        except OutputError:  # which is reported if there is ever an event to keep
            path = None
        try:
            if path and path.exists():
                self._open()
        except sqlite3.Error as error:
            raise OutputError(
                f'the counts in "{path}" cannot be read: {one_line(error)}; move it away to start from zero'
            ) from None
        self._thread.start()

    def _open(self) -> sqlite3.Connection:
        if not self._database:
            (path := self._folder() / NAME).touch(0o600)
            self._database, self._path = sql.open_database(path, _KIND, FORMAT, _SCHEMA), path
        return self._database

    def resumed(self, name: str, source: Source, is_new: bool = True) -> Source:
        """A live camera's counts go on. A file that is run again would be counted twice, so its counts start anew."""
        if not (source.zones or source.lines):
            return source
        with self._lock:
            self.flush()
            if not (database := self._database):
                return source
            try:
                if not (source.live or source.looped):
                    database.execute("DELETE FROM hours WHERE camera = ? AND NOT live AND ?", [name, is_new])
                    return source
                rows = database.execute("SELECT name, kind, count FROM totals WHERE camera = ?", [name]).fetchall()
            except sqlite3.Error as error:
                raise OutputError(f'the counts in "{self._path}" cannot be read: {one_line(error)}') from None
        totals = {(region, kind): count for region, kind, count in rows}
        kinds = [(x, ("in", "out")) for x in source.lines] + [(x, ("inside", "entered", "left")) for x in source.zones]
        counts = {x.name: {kind: totals.get((x.name, kind), 0) for kind in its} for x, its in kinds}
        return replace(source, resume=replace(source.resume, counts=counts))

    def write(self, lines: bytes) -> None:
        if lines := with_events(lines):
            self._waiting.append(lines)

    def _run(self) -> None:
        while not self._done.wait(_FLUSH_S):
            self.flush()

    def flush(self) -> None:
        with self._lock:
            if not (lines := b"".join([self._waiting.popleft() for _ in range(len(self._waiting))])):
                return
            try:
                self._add(self._open(), lines)
            except (OSError, OutputError, sqlite3.Error) as error:
                if not self._problem:
                    log.warning("counts wait in memory, since the state folder does not take them: %s", one_line(error))
                self._problem = one_line(error)
                if len(lines) > _MAX_WAITING_BYTES or self._done.is_set():
                    self.losses.add(lines.count(b"\n"), self._problem)
                else:
                    self._waiting.appendleft(lines)

    def _add(self, database: sqlite3.Connection, lines: bytes) -> None:
        with sql.transaction(database):
            last = database.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()
            database.execute(sql.ADD_EVENTS, [as_list(lines)])
            for statement in _COUNT:
                database.execute(statement, last)
            if abs((now := time.time()) - self._pruned_s) > _PRUNE_S:
                self._pruned_s = now
                # A few hours at a time, so that a clock that jumps ahead cannot wipe the year.
                oldest = database.execute("SELECT min(hour) FROM hours").fetchone()[0] or 0
                database.execute("DELETE FROM hours WHERE hour < ?", [min(now - MAX_DAYS * 86400, oldest + 86400)])

    @contextmanager
    def _reading(self) -> Iterator[sqlite3.Connection]:
        with closing(sql.connect(self._path if self._database else Path(":memory:"))) as database:
            for statement in () if self._database else _SCHEMA:
                database.execute(statement)
            database.row_factory = sqlite3.Row
            yield database

    def events(self, limit: int, **filters: Any) -> list[dict[str, Any]]:
        """The newest first. A filter that is None lets all pass."""
        tests = {"camera": "camera = ?", "type": "type = ?", "since": "time >= ?", "until": "time < ?"}
        where, values = _where(tests | {"after": "id > ?", "before": "id < ?"}, filters)
        with self._reading() as database:
            rows = database.execute(f"SELECT * FROM events {where} ORDER BY id DESC LIMIT ?", [*values, limit])
            return list(map(dict, rows))

    def counts(self, is_summed: bool, as_csv: bool, **filters: Any) -> bytes:
        """A row for each hour, camera and zone or line, or summed for each hour: as a JSON list, or as CSV."""
        tests = {"camera": "camera = ?", "name": "name = ?", "since": "hour > ? - 3600", "until": "hour < ?"}
        (where, values), keys = _where(tests, filters), ["hour"] if is_summed else ["hour", "camera", "name"]
        columns, listed = [*keys, *(f'"{kind}"' for kind in KINDS)], ", ".join(keys)
        rows = f"(SELECT {listed}, {_SUMS} FROM hours {where} GROUP BY {listed} ORDER BY {listed} LIMIT {MAX_ROWS + 1})"
        if as_csv:
            header = ",".join(["utc", *keys[1:], *KINDS])
            line = row_of("datetime(hour, 'unixepoch')", *columns[1:])
            text = f"'{BOM}{header}' || char(13, 10) || coalesce(group_concat({line}, ''), '')"
        else:
            members = ", ".join(f"'{name}', {column}" for name, column in zip([*keys, *KINDS], columns, strict=True))
            text = f"json_group_array(json_object({members}))"
        with self._reading() as database:
            count, data = database.execute(f"SELECT count(*), CAST({text} AS BLOB) FROM {rows}", values).fetchone()
        if count > MAX_ROWS:
            raise ArgumentError(f"that is over {MAX_ROWS:,} rows; name a camera, or a shorter time")
        return bytes(data)

    def close(self) -> None:
        self._done.set()
        if self._thread.ident:
            self._thread.join()
        with self._lock:
            self.flush()
            if self._database:
                self._database.close()


def _where(tests: dict[str, str], filters: dict[str, Any]) -> tuple[str, list[Any]]:
    given = {tests[key]: value for key, value in filters.items() if value is not None}
    return f"WHERE {' AND '.join(given) or 1}", list(given.values())
