"""`out` as a SQLite file. docs/outputs.md has its tables."""

import fcntl
import os
import sqlite3
import threading
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from camloom.config import Settings
from camloom.errors import OutputError, one_line
from camloom.files import check_writable
from camloom.pipeline.sinks.lines import as_list, with_events
from camloom.pipeline.sinks.tables import database as sql

FORMAT = 1
_KIND = int.from_bytes(b"Loom", "big")
_CHECKPOINT_S = 0.5
_LOG_PAGES = 8192  # at which the writer itself empties the log, if the thread for that has never caught up
_FRAME = {"time": "REAL", "camera": "TEXT", "run": "TEXT", "frame": "INTEGER", "pts_s": "REAL", "arrived": "REAL"}
_FRAME |= {"captured": "REAL", "width": "INTEGER", "height": "INTEGER", "file": "TEXT"}
_OBJECT = {key: key for key in ("class_id", "label", "score", "track_id", "text", "model")}
_OBJECT |= {name: f"box[{side}]" for side, name in enumerate(("x1", "y1", "x2", "y2"))}
_SCHEMA = (
    f"CREATE TABLE frames (id INTEGER PRIMARY KEY, {sql.declared(_FRAME)}, json TEXT)",
    "CREATE INDEX frames_by_time ON frames (time)",
    f"CREATE VIEW objects (frame_id, time, camera, run, frame, {', '.join(_OBJECT)}, json) AS "
    f"SELECT frames.id, time, camera, run, frame, {sql.extracted('o', *_OBJECT.values())}, o.value "
    "FROM frames, json_each(frames.json, '$.objects') AS o",
    *sql.EVENTS,
)
# Each json_extract parses all its text, so one takes the columns out as a short list. The OFFSET keeps it at one.
_PATHS, _PLACES = (f"'$.{key}'" for key in _FRAME), (f"json_extract(short, '$[{x}]')" for x in range(len(_FRAME)))
_ADD_FRAMES = (
    f"INSERT INTO frames SELECT NULL, {', '.join(_PLACES)}, value "
    f"FROM (SELECT value, json_extract(value, {', '.join(_PATHS)}) AS short FROM {sql.FRAMES} LIMIT -1 OFFSET 0)"
)


class SqliteWriter:
    """One transaction for each batch."""

    def __init__(self, target: str, settings: Settings) -> None:
        self._path, self._subject = Path(target).absolute(), f'events cannot be written to "{target}"'
        self._overwrite, self.unwritten = settings.overwrite, 0
        self._database: sqlite3.Connection | None = None
        self._resources = ExitStack()
        check_writable(self._path, self._subject)
        if settings.rotate_bytes or settings.rotate_every:
            raise OutputError(f"{self._subject}: a database is not rotated; delete its old rows, or write .jsonl")
        if not self._overwrite and self._path.is_file() and self._path.stat().st_size:
            if not settings.append:
                raise OutputError(
                    f"{self._subject}: it is not empty; pass --overwrite or --append, or name another file"
                )
            try:
                with closing(sql.connect(self._path)) as database:
                    sql.format_of(database, _KIND, FORMAT)
            except sqlite3.Error as error:
                raise OutputError(f"{self._subject}: {one_line(error)}; name another file") from None

    def write(self, lines: bytes) -> None:
        try:
            database = self._database = self._database or self._open()
            with sql.transaction(database):
                database.execute(_ADD_FRAMES, [as_list(lines)])
                if eventful := with_events(lines):
                    database.execute(sql.ADD_EVENTS, [as_list(eventful)])
        except (OSError, OutputError, sqlite3.Error) as error:
            self.unwritten = lines.count(b"\n")
            raise OutputError(f"{self._subject}: {one_line(error)}") from None

    def _open(self) -> sqlite3.Connection:
        with ExitStack() as resources:
            # Closing any descriptor of a file drops the process's locks on it, so this one outlives the connections.
            resources.callback(os.close, descriptor := os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666))
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._overwrite = False
                raise OutputError("another run is writing to it; name another file") from None
            if self._overwrite:
                for suffix in ("-wal", "-shm", "-journal"):
                    Path(f"{self._path}{suffix}").unlink(missing_ok=True)
                os.ftruncate(descriptor, 0)
                self._overwrite = False
            database = resources.enter_context(closing(sql.open_database(self._path, _KIND, FORMAT, _SCHEMA)))
            database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
            done = threading.Event()
            (thread := threading.Thread(target=self._checkpoint, args=(done,), daemon=True)).start()
            resources.callback(thread.join)
            resources.callback(done.set)
            self._resources = resources.pop_all()
        return database

    def _checkpoint(self, done: threading.Event) -> None:
        """In a thread of its own, since it waits for the disk."""
        with suppress(sqlite3.Error), closing(sql.connect(self._path)) as database:
            while not done.wait(_CHECKPOINT_S):
                database.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def close(self) -> None:
        self._database = None
        self._resources.close()
