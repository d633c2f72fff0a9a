"""Python runs once for a batch."""

import pytest

from benchmarks.host import lines_a_frame
from tests.media import write_video
from tests.tiles import colour_classifier, grid_pipeline


@pytest.mark.parametrize(("has_crops", "most"), [(False, 120), (True, 150)])
def test_a_frame_costs_few_lines_however_many_objects_it_has(has_crops, most, tmp_path, monkeypatch):
    # What is done by the clock would make the count depend on the machine. The benchmark includes it.
    monkeypatch.setattr("camloom.pipeline.health.INTERVAL_S", 600)
    monkeypatch.setattr("camloom.pipeline.local.POLL_S", 1)
    clip, counts = write_video(tmp_path / "a.mp4", 320, (64, 64)), []
    settings = {"batch": 32, "batch_wait_ms": 1000, "lines": {"middle": "0.5,0 0.5,1"}, "overwrite": True}
    if has_crops:
        settings["crop_models"] = {"colour": {"model": colour_classifier(), "batch": 1024}}
    for side in (2, 1, 5):  # the first is for what a process does only once
        with grid_pipeline("cpu", side, side, out=tmp_path / "events.jsonl", **settings) as pipeline:
            counts.append(lines_a_frame(pipeline, clip, 4).total())
        assert (tmp_path / "events.jsonl").read_text().count('"track_id"') == 4 * 320 * side**2
    assert max(counts[1:]) <= most
    assert counts[2] < counts[1] + 5
