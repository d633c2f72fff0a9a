"""What camloom's SQLite files have in common."""

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

BUSY_S = 5.0
FRAMES = "json_each(CAST(? AS TEXT)) AS f"  # of a batch's JSON list
_OF_FRAME = {"time": "REAL", "camera": "TEXT", "run": "TEXT", "frame": "INTEGER", "arrived": "REAL", "captured": "REAL"}
_OF_EVENT = {"type": "TEXT", "name": "TEXT", "track_id": "INTEGER", "class_id": "INTEGER", "label": "TEXT"}
_OF_EVENT |= {
    "direction": "TEXT",
    "dwell_s": "REAL",
    "text": "TEXT",
    "model": "TEXT",
    "snapshot": "TEXT",
    "clip": "TEXT",
}


def declared(columns: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {kind}" for name, kind in columns.items())


def extracted(source: str, *keys: str) -> str:
    return ", ".join(f"json_extract({source}.value, '$.{key}')" for key in keys)


EVENTS = (
    f"CREATE TABLE events (id INTEGER PRIMARY KEY, {declared(_OF_FRAME | _OF_EVENT)})",
    "CREATE INDEX events_by_time ON events (time)",
    "CREATE INDEX events_by_camera ON events (camera)",
)
ADD_EVENTS = (
    f"INSERT INTO events SELECT NULL, {extracted('f', *_OF_FRAME)}, {extracted('e', *_OF_EVENT)} "
    f"FROM {FRAMES}, json_each(f.value, '$.events') AS e WHERE e.type = 'object'"
)


@contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield


def connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, BUSY_S, isolation_level=None, check_same_thread=False)
    database.text_factory = lambda data: data.decode(errors="replace")
    return database


def format_of(database: sqlite3.Connection, kind: int, newest: int) -> int:
    """0 for an empty file. `kind` is its application id."""
    found, version = (database.execute(f"PRAGMA {key}").fetchone()[0] for key in ("application_id", "user_version"))
    if found != kind and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise sqlite3.DatabaseError("it is another program's database")
    if version > newest:
        raise sqlite3.DatabaseError(f"it is in format {version}, which only a newer camloom knows")
    return int(version)


def open_database(path: Path, kind: int, version: int, schema: tuple[str, ...]) -> sqlite3.Connection:
    """Others can read it while it is written. What is committed survives a kill, and the file a power cut."""
    database = connect(path)
    try:
        format_of(database, kind, version)
        for pragma in (
            "page_size = 8192",
            "journal_mode = WAL",
            "synchronous = NORMAL",
            f"journal_size_limit = {64 << 20}",
        ):
            database.execute(f"PRAGMA {pragma}")
        with transaction(database):
            if not format_of(database, kind, version):
                for statement in (*schema, f"PRAGMA application_id = {kind}", f"PRAGMA user_version = {version}"):
                    database.execute(statement)
    except BaseException:
        database.close()
        raise
    return database
