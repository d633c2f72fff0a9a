"""`out` as SQLite and CSV, and the counts in the state folder."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from camloom.config import make_settings
from camloom.config.regions import read_regions
from camloom.errors import OutputError
from camloom.pipeline.results import ZoneEvent
from camloom.pipeline.sinks import Sinks
from camloom.pipeline.sinks.tables.ledger import NAME, Ledger
from camloom.video.source import Source
from tests.pipeline.outputs import feed, frames, started, write
from tests.site.scenes import MIDDLE, colour_pipeline, walk, write_scene

HERE = Path(__file__).parent
CROSSING = ZoneEvent("cross", "door", 7, 0, "car", "in", snapshot="a.jpg")


def rows(path, query):
    with closing(sqlite3.connect(path)) as database:
        return database.execute(query).fetchall()


def eventful(numbers, **fields):
    made = frames(numbers, **fields)
    for frame in made:
        frame.events = [CROSSING]
    return made


def test_sqlite_can_be_read_while_it_is_written(tmp_path):
    with started(out=(out := tmp_path / "counts.SQLite")) as sinks, closing(sqlite3.connect(out)) as reader:
        feed(sinks, range(20), label="it's")
        held = reader.execute("SELECT frame FROM frames")
        assert held.fetchone() == (0,)
        write(sinks, eventful([20]))
        assert rows(out, "SELECT count(*), max(pts_s), min(width) FROM frames") == [(21, 0.8, 320)]
        with pytest.raises(OutputError, match="another run is writing"), started(out=out, overwrite=True) as other:
            feed(other, [0])
    assert rows(out, "SELECT frame, label, score, x1, y2 FROM objects LIMIT 1") == [(0, "it's", 0.5, 1, 4)]
    assert rows(out, "SELECT frame, type, name, direction, snapshot FROM events") == [
        (20, "cross", "door", "in", "a.jpg")
    ]


def test_a_sqlite_file_of_format_1_is_added_to_and_others_are_left_alone(tmp_path):
    out = Path(shutil.copy(HERE / "events-format1.sqlite", tmp_path / "a.db"))
    with pytest.raises(OutputError, match="it is not empty"):
        Sinks(make_settings({"out": out}))
    with started(out=out, append=True) as sinks:
        write(sinks, eventful([9]))
    assert rows(out, "SELECT frame, label FROM objects") == [(x, "car") for x in (0, 1, 2, 9)]
    assert rows(out, "SELECT count(*) FROM events") == [(4,)]
    for change, words in (("user_version = 2", "format 2"), ("application_id = 5", "another program's")):
        rows(out, f"PRAGMA {change}")
        with pytest.raises(OutputError, match=words):
            Sinks(make_settings({"out": out, "append": True}))
    out.write_text("{}\n" * 100)
    with started(out=out, overwrite=True) as sinks:
        feed(sinks, [5])
    assert rows(out, "SELECT frame FROM frames") == [(5,)]


def test_text_stays_text_in_a_csv_file(tmp_path):
    labels = ["=1+1", " @x", "-2", 'a,"b"\nc', "Größe"]
    with started(out=(out := tmp_path / "a.csv")) as sinks:
        for label in labels:
            feed(sinks, [0], label=label)
    with started(out=out, append=True) as sinks:
        write(sinks, eventful([1], camera="+cmd"))
    with out.open(encoding="utf-8-sig", newline="") as file:
        *objects, event = csv.DictReader(file)
    assert [row["label"] for row in objects] == ["'=1+1", "' @x", "'-2", 'a,"b" c', "Größe", "car"]
    assert [objects[0][key] for key in ("utc", "type", "score", "x2")] == [
        "1970-01-01 00:00:00.000",
        "object",
        "0.5",
        "3.0",
    ]
    assert [event[key] for key in ("camera", "type", "name", "direction")] == ["'+cmd", "cross", "door", "in"]
    out.write_text("{}\n")
    with pytest.raises(OutputError, match="its first line is not camloom's header"):
        Sinks(make_settings({"out": out, "append": True}))


def test_every_rotated_csv_file_has_the_header(tmp_path):
    with started(out=tmp_path / "a.csv", rotate_bytes=500) as sinks:
        feed(sinks, range(40))
    files = [path.read_text("utf-8-sig").splitlines() for path in sorted(tmp_path.iterdir())]
    assert len(files) > 3 and [int(row["frame"]) for file in files for row in csv.DictReader(file)] == list(range(40))


@pytest.mark.parametrize("name", ["a.parquet", "a.XLSX", "a.jsonl.gz"])
def test_another_format_is_refused(tmp_path, name):
    with pytest.raises(OutputError, match=r"camloom writes no \.\w+ files; use \.jsonl, \.csv or \.sqlite"):
        Sinks(make_settings({"out": tmp_path / name}))


def test_a_history_of_format_1_goes_on(tmp_path):
    shutil.copy(HERE / "history-format1.sqlite", tmp_path / NAME)
    with closing(Ledger(lambda: tmp_path)) as ledger:
        ledger.start()
        source = ledger.resumed("gate", Source("url", (), "", lines=read_regions("lines", {"door": MIDDLE})))
        assert source.resume.counts == {"door": {"in": 3, "out": 0}}
        hours = json.loads(ledger.counts(False, False))
        assert [(x["hour"], x["camera"], x["name"], x["in"]) for x in hours] == [
            *[(1_798_758_000, "gate", "door", 1), (1_798_761_600, "gate", "door", 2)]
        ]
        assert ledger.counts(True, True, since=1_798_761_601).decode("utf-8-sig").splitlines() == [
            *["utc,in,out,entered,left,dwell", '"2027-01-01 00:00:00",2,0,0,0,0']
        ]
        assert [x["frame"] for x in ledger.events(2, camera="gate", type="cross")] == [2, 1]
    rows(tmp_path / NAME, "PRAGMA user_version = 2")
    with pytest.raises(OutputError, match="format 2"):
        Ledger(lambda: tmp_path).start()


def test_a_file_that_is_run_again_is_not_counted_twice(tmp_path):
    video = write_scene(tmp_path / "v.mp4", walk("red", 20, 260, 30))
    for _ in range(2):
        with colour_pipeline(cameras={"a": video}, lines={"m": MIDDLE}, state=tmp_path) as pipeline:
            assert list(pipeline)[-1].counts == {"m": {"in": 1, "out": 0}}
    assert rows(tmp_path / NAME, "SELECT camera, name, kind, count FROM hours") == [("a", "m", "in", 1)]
