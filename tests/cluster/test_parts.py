"""What a cluster does without Ray: resuming a camera, balancing, and packing the user's code."""

import pickle
import shutil
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode
from msgspec.structs import replace
from PIL import Image

from camloom import CamloomError, Detection, Frame
from camloom.cluster import placement as balance
from camloom.cluster.bundle import Packer
from camloom.cluster.messages import Progress
from camloom.cluster.remote_camera import RemoteCamera
from camloom.cluster.share import Share
from camloom.config import make_settings
from camloom.pipeline.results import Attribute
from camloom.pipeline.results.decoding import frames_of
from camloom.pipeline.sinks.video.encoding import VideoFile
from camloom.video.reader.demux import demux
from camloom.video.reader.resuming import skipping
from camloom.video.source import Resume
from camloom.video.sources import resolve
from tests.live import wait_for
from tests.media import picture, spot_model, spot_pipeline, write_video
from tests.needs import DEVICES

SIZE = (160, 128)


def damaged(path):
    write_video(path, 200, SIZE)
    with av.open(str(path)) as container:
        packet = list(container.demux(video=0))[40]
    with path.open("r+b") as file:
        file.seek(packet.pos)
        file.write(b"\xff" * 4)
    return path


def pictures(path):
    path.mkdir()
    for index in range(200):
        Image.fromarray(picture(index, SIZE)).save(path / f"{index:03}.png")
    return path


CLIPS = {
    "b-frames.mp4": lambda path: write_video(path, 200, SIZE, params="bframes=3"),
    "open-gop.mkv": lambda path: write_video(path, 200, SIZE, params="bframes=3:open-gop=1"),
    "open-gop.ts": lambda path: write_video(path, 200, (160, 144), "libx265", params="bframes=3:open-gop=1"),
    "raw.h264": lambda path: write_video(path, 200, SIZE, params="bframes=2:open-gop=1"),
    "old.avi": lambda path: write_video(path, 200, SIZE, "mpeg4", max_b_frames=2),
    "damaged.mp4": damaged,
    "pictures": pictures,
}


def summary(frames):
    return [(x.frame, x.pts_s, x.file, x.objects) for x in frames]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CLIPS)
def test_a_file_resumes_at_the_very_frame(device, name, tmp_path):
    (source,) = resolve(CLIPS[name](tmp_path / name))
    with spot_pipeline(device, cameras={"whole": source}) as pipeline:
        whole, regular = list(pipeline), pipeline._runner.cameras()[0].counters.regular
        assert (regular < 200) == (name in ("damaged.mp4", "raw.h264", "old.avi"))
        for done in (1, 153, 160, len(whole)):
            camera = RemoteCamera(0, "a", source, False)
            camera.moves = 1
            camera.advance(Progress(whole[done - 1].frame, done, regular, 0, None), 1)
            pipeline.add_camera(f"from {done}", resumed := camera.arrive(None, 2))
            assert bool(resumed.resume.skippable) == (done > 1 and regular >= 200)
            assert summary(pipeline) == summary(whole[done:])
            camera.note(pipeline.stats()[f"from {done}"])
            camera.advance(Progress(199, len(whole) - done, 0, 0, None), 3)
            assert (camera.counters.received, camera.counters.processed, camera.counters.shed) == (200, len(whole), 0)
            assert camera.stats().in_flight == 0


def test_skipping_decodes_nothing_before_the_last_keyframe(tmp_path):
    (source,) = resolve(write_video(tmp_path / "a.mp4", 50))
    whole = list(demux(0, source))
    opened, gap, *packets = skipping(demux(0, source), 35)
    assert (opened, gap.count, packets) == (whole[0], 30, whole[31:])
    assert list(skipping(demux(0, source), 10)) == whole


def test_ids_counts_and_the_frame_limit_go_on(tmp_path):
    (source,) = resolve(write_video(tmp_path / "a.mp4", 32))
    resume = Resume(20, processed=20, track_id=5001, counts={"all": {"inside": 1, "entered": 7, "left": 6}})
    with spot_pipeline(
        cameras=[replace(source, resume=resume)], zones={"all": "0,0 1,0 1,1 0,1"}, max_frames=25
    ) as run:
        frames = list(run)
    assert [frame.frame for frame in frames] == list(range(20, 25))
    assert (frames[-1].objects[0].track_id, frames[-1].counts["all"]) == (5001, {"inside": 1, "entered": 8, "left": 7})


@given(st.integers(0, 200), st.integers(1, 8))
def test_a_new_worker_takes_no_more_than_its_share(cameras, workers):
    placed = balance.place(dict.fromkeys(range(cameras), 1.0), {worker: {} for worker in range(workers)})
    shares = {worker: {x: 1.0 for x in placed if placed[x] == worker} for worker in range(workers + 1)}
    moves = balance.moves(shares, 0)
    counts = Counter(dict.fromkeys(shares, 0))
    counts.update((placed | moves).values())
    assert list(moves.values()) == [workers] * (cameras // (workers + 1))
    assert max(counts.values()) - min(counts.values()) <= 1
    assert len(balance.moves(shares, 0.05)) <= len(moves)


def test_load_counts_and_not_cameras():
    assert balance.place({"a": 1, "4k": 9, "b": 1, "c": 1}, {1: {}, 2: {}}) == {"4k": 1, "a": 2, "b": 2, "c": 2}
    assert balance.moves({1: {"4k": 9, **dict.fromkeys("abcdefghi", 1)}, 2: {}}, 0.05) == {"4k": 2}
    assert balance.moves({1: {"4k": 9}, 2: {}}, 0.05) == balance.moves({1: {"a": 6, "b": 5}, 2: {"c": 9}}, 0.25) == {}
    assert len(balance.place(dict.fromkeys(range(2050), 1), {1: {}})) == 2048


def test_whatever_a_probe_has_added_comes_back():
    odd = Detection(0, "a", 0.5, [0, 0, 1, 1], attributes={"age": 7, "kind": Attribute(1, "b", 0.5)})
    frames = [Frame("a", 0, None, 0.0, 1, 1, [Detection(0, "a", 0.5, [0, 0, 1, 1], "x", children=[odd])])]
    assert frames_of(encode(frames[0])) == frames


def test_code_and_models_reach_a_machine_that_lacks_them(tmp_path):
    (project := tmp_path / "project" / "tools").mkdir(parents=True)
    (project / "__init__.py").write_text(
        "from pathlib import Path\nNAME = Path(__file__).with_name('k.cu').read_text()"
    )
    (project / "k.cu").write_text("shipped")
    (project.parent / "secret.txt").write_text("hunter2")
    (project.parent / "labels.txt").write_text("spot")
    (project.parent / "probes.py").write_text(
        "import sys\nassert 'pytest' not in sys.modules\n"
        "def mark(frames):\n    import tools\n    frames[0].objects[0].text = tools.NAME"
    )
    given = {"probe": f"{project.parent}/probes.py:mark", "labels": project.parent / "labels.txt", "head": "yolov5"}
    bundle = pickle.dumps(Packer().pack(spot_model(), make_settings(given | {"device": "cpu", "pad": 0})))
    shutil.rmtree(project.parent)
    script = """import pickle, sys, pathlib, camloom
with camloom.Pipeline(cameras=sys.argv[1], **pickle.load(sys.stdin.buffer).unpack(pathlib.Path.cwd())) as pipeline:
    print([(x.label, x.text) for frame in pipeline for x in frame.objects])"""
    command = [sys.executable, "-c", script, write_video(tmp_path / "a.mp4", 1)]
    assert subprocess.check_output(command, input=bundle, cwd=tmp_path) == b"[('spot', 'shipped')]\n"
    assert b"hunter2" not in bundle


def test_a_file_without_a_function_is_looked_for_on_the_driver():
    with pytest.raises(CamloomError, match=r'the probe file "gone\.py" does not exist'):
        Packer().pack(spot_model(), make_settings({"probe": "gone.py"}))


def test_a_function_that_cannot_travel_is_named():
    with open(__file__, "rb+") as handle, pytest.raises(CamloomError, match="cannot be sent to the workers"):  # noqa: PTH123
        Packer().pack(spot_model(), make_settings({"probe": lambda frames: handle}))


def test_a_worker_reports_a_camera_as_finished_only_once_its_video_is_complete(tmp_path, monkeypatch):
    finish, left_meanwhile = VideoFile.finish, []

    def fetch_and_finish(file):
        left_meanwhile.append(share.fetch().left)
        finish(file)

    monkeypatch.setattr(VideoFile, "finish", fetch_and_finish)
    monkeypatch.setattr("camloom.cluster.share._SWEEP_S", 0)
    settings = {"device": "cpu", "video": tmp_path / "{camera}.mp4", "probe": lambda _: time.sleep(0.05)}
    with closing(Share(spot_model(), "yolov5", **settings)) as share, ThreadPoolExecutor(1) as thread:
        share.take_on(7, "a", *resolve(write_video(tmp_path / "clip.mp4", 5)))
        run = thread.submit(share.run)
        try:
            assert wait_for(lambda: left_meanwhile) == [{}]
            assert wait_for(lambda: share.fetch().left)[7].state == "finished"
        finally:
            share.stopping = True
        run.result()
