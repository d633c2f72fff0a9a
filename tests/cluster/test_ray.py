"""On a real Ray cluster of two nodes, which is bound to 127.0.0.1."""

import itertools
import os
import signal
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import psutil
import pytest

import camloom
from camloom import CamloomError, Pipeline
from camloom.cluster import scheduler as scheduler
from tests import needs
from tests.live import Running, Server, refusing_port, sending, wait_for
from tests.media import packets_of, read_events, spot_model, spot_pipeline, write_video
from tests.site.scenes import LEFT, colour_model, colour_pipeline, stripes, write_scene
from tests.site.test_cameras import FIRE, THINGS
from tests.site.test_site import stays_with_an_outage

needs.module("ray")
head_node = needs.module("benchmarks.nodes").head_node
ZONES = {"all": "0,0 1,0 1,1 0,1"}


@pytest.fixture(scope="module")
def nodes():
    with head_node() as cluster:
        cluster.second = cluster.add()
        yield cluster
    assert not workers()


def workers():
    return [x for x in psutil.Process().children(recursive=True) if is_worker(x)]


def is_worker(process):
    try:
        return process.name().startswith("ray::Worker") and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def by_camera(events):
    found = defaultdict(list)
    for event in events:
        found[event["camera"]].append(event | {"time": 0, "run": ""})
    assert len({(event["camera"], event["run"]) for event in events}) == len(found)  # a move keeps the run
    return found


def running(pipeline):
    return sorted(worker.cameras for worker in pipeline.health().workers if worker.state == "running")


def test_the_same_events_as_one_process_with_the_users_layer_head_and_probe(nodes, tmp_path):
    @camloom.layer
    def dimmed(x, *, factor: float):
        return x * np.array([1, 1, 1, 1, factor, 1], "f4")

    def head(outputs):
        return camloom.ops.decode_yolo(outputs["dim"], "yolov5", score_threshold=0.1)

    def sign(frames):
        for frame in frames:
            frame.objects[0].text = str(os.getppid())

    net = camloom.Network(camloom.make_dynamic(spot_model()))
    net.output("dim", dimmed(net["rows"], factor=0.9))
    cameras = [write_video(tmp_path / f"{index}.mp4", 20 + index) for index in range(4)]
    settings, heard = {"model": net, "head": head, "cameras": cameras, "zones": ZONES, "labels": ["spot"]}, []
    with spot_pipeline(out=tmp_path / "one.jsonl", **settings) as pipeline:
        pipeline.run()
    with spot_pipeline(ray=nodes.address, out=tmp_path / "two.jsonl", probe=sign, sink=heard.extend, **settings) as two:
        frames = list(two)
        assert [worker.nice() for worker in workers()] == [psutil.Process().nice()] * 2
        with pytest.raises(CamloomError, match="names the class 'bus'"):
            two.add_camera("late", cameras[0], zones={"a": {"points": ZONES["all"], "classes": "bus"}})
        two.add_camera("late", cameras[0])
        assert [frame.frame for frame in two] == list(range(20))
    events = [event for event in read_events(tmp_path / "two.jsonl") if event["camera"] != "late"]
    assert len({event["objects"][0].pop("text") for event in events}) == 2  # the two nodes
    assert by_camera(events) == by_camera(read_events(tmp_path / "one.jsonl"))
    assert isinstance(two, Pipeline) and heard[:86] == frames and len(heard) == 106
    health = two.health()
    assert health.totals["processed"] == health.totals["received"] == health.stages["probe:sign"].frames == 106
    wait_for(lambda: not workers())


def test_a_killed_workers_files_give_each_frame_once(nodes, tmp_path):
    def die_once(frames):
        time.sleep(0.002)
        if any(x.camera == "a" and x.frame == 250 for x in frames) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    clip = write_video(tmp_path / "a.mp4", 400, (160, 128), params="bframes=3")
    settings = {"cameras": dict.fromkeys("abcd", clip), "track": True}
    with spot_pipeline(out=tmp_path / "one.jsonl", **settings) as pipeline:
        pipeline.run()
    with spot_pipeline(ray=nodes.address, out=tmp_path / "two.jsonl", probe=die_once, **settings) as pipeline:
        pipeline.run()
    one, two = (by_camera(read_events(tmp_path / f"{name}.jsonl")) for name in ("one", "two"))
    ids = {
        name: [x["objects"][0].pop("track_id", None) for x in events] for name, events in [*one.items(), *two.items()]
    }
    assert two == one and pipeline.health().workers_lost == 1
    tracks = list(filter(None, ids["a"]))
    assert tracks == sorted(tracks) and tracks[0] == 1 and tracks[-1] > 1_000_000
    assert pipeline.stats()["a"].moves >= 1
    assert {(x.state, x.received, x.processed, x.skipped) for x in pipeline.stats().values()} == {
        ("finished", 400, 400, 0)
    }


def test_live_cameras_outlast_a_node_and_a_silent_worker(nodes, tmp_path, monkeypatch):
    names, packets = "abcdef", packets_of(write_video(tmp_path / "a.h264", 10))
    with (
        Server(sending(lambda: itertools.cycle(packets), 25)) as camera,
        spot_pipeline(ray=nodes.address, zones=ZONES) as pipeline,
    ):
        for name in names:
            pipeline.add_camera(name, camera.url)
        with Running(pipeline) as run:
            run.more(10, *names)
            assert running(pipeline) == [3, 3]

            nodes.remove(nodes.second)
            wait_for(lambda: running(pipeline) == [6])
            run.more(10, *names)
            moved = [stats for stats in pipeline.stats().values() if stats.moves]
            assert len(moved) == 3 and all(0 < stats.gap_s < 15 and stats.dropped for stats in moved)

            nodes.second = nodes.add()
            wait_for(lambda: running(pipeline) == [3, 3])
            run.more(10, *names)
            assert sum(stats.moves for stats in pipeline.stats().values()) == 6

            monkeypatch.setattr(scheduler, "SILENCE_S", 3)
            next(filter(is_worker, nodes.processes(nodes.second))).suspend()
            wait_for(lambda: pipeline.health().workers_lost == 2)
            monkeypatch.undo()
            run.more(10, *names)

            pipeline.remove_camera("f")
            pipeline.add_camera("g", tmp_path / "a.h264")
            wait_for(lambda: pipeline.stats()["g"].state == "finished" and sum(running(pipeline)) == 5)
    for name in names[:5]:
        frames, stats = run.frames[name], pipeline.stats()[name]
        numbers, ids = [x.frame for x in frames], [y.track_id for x in frames for y in x.objects if y.track_id]
        assert numbers == sorted(set(numbers)) and ids == sorted(ids)
        assert (stats.processed, stats.in_flight) == (len(frames), 0)
        assert frames[-1].counts["all"]["entered"] == sum(x.type == "enter" for frame in frames for x in frame.events)
    assert [frame.frame for frame in run.frames["g"]] == list(range(10))


def test_a_worker_that_is_added_takes_as_few_cameras_as_it_can(nodes, tmp_path):
    clip = write_video(tmp_path / "a.mp4", 10)
    with spot_pipeline(ray=nodes.address, workers=1, cameras=dict.fromkeys("abcde", clip), loop=True) as pipeline:
        with Running(pipeline) as run:
            run.more(3, *"abcde")
            pipeline.add_worker()
            wait_for(lambda: running(pipeline) == [2, 3])
            run.more(3, *"abcde")
        assert sorted(stats.moves for stats in pipeline.stats().values()) == [0, 0, 0, 1, 1]


def test_a_node_that_ray_has_not_yet_given_up_does_not_fail_the_start(nodes, tmp_path):
    nodes.remove(nodes.add())
    with spot_pipeline(ray=nodes.address, cameras=[write_video(tmp_path / "a.mp4", 5)]) as pipeline:
        assert len(running(pipeline)) == 2 and len(list(pipeline)) == 5


def test_no_video_replaces_an_input_and_one_that_cannot_be_written_ends_the_run(nodes, tmp_path):
    (videos := tmp_path / "videos").mkdir()
    a, b = (write_video(videos / name, 5) for name in ("a.mp4", "b.mp4"))
    before, settings = a.read_bytes(), {"video": str(videos / "{camera}.mp4"), "overwrite": True}
    with spot_pipeline(ray=nodes.address, cameras={"a": b, "b": a}, **settings) as pipeline:
        pipeline.run()
        assert a.read_bytes() == b.read_bytes() == before and len(list(videos.iterdir())) == 4
        videos.rename(tmp_path / "moved")
        pipeline.add_camera("c", tmp_path / "moved" / "a.mp4", loop=True)
        with pytest.raises(CamloomError, match=r"^worker\d on \S+: the video cannot be written"):
            pipeline.run()
    assert pipeline.health().workers_lost == 0


def test_a_workers_fault_at_the_start_is_one_line(nodes):
    with pytest.raises(CamloomError, match=r"^worker1 on \S+ cannot start: head yolox does not fit"):
        spot_pipeline(ray=nodes.address, workers=1, head="yolox")
    with pytest.raises(CamloomError, match=r"2 worker\(s\) need a GPU each, and the cluster has 0"):
        Pipeline(spot_model(), ray=nodes.address, workers=2, device="cuda")
    wait_for(lambda: not workers())


def test_an_address_without_ray_is_an_error_and_no_hang():
    with refusing_port() as url, pytest.raises(CamloomError, match=r"no Ray cluster answers .* refused"):
        spot_pipeline(ray=f"127.0.0.1:{str(url).rpartition(':')[2]}")
    with (
        Server(lambda client, done: client.sendall(b"HTTP/1.1 400")) as other,
        pytest.raises(CamloomError, match="no Ray"),
    ):
        spot_pipeline(ray=other.url.removeprefix("tcp://"))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ray": "ray://127.0.0.1:1"}, "use local, auto, or the head node's HOST:PORT"),
        ({"ray": None, "workers": 2}, "workers is set, but ray is not"),
        ({"video": "all.mp4"}, "pixels stay on their workers"),
        ({"probe": "gone.py:f"}, 'the probe file "gone.py" does not exist'),
        ({"device": "cuda:1"}, "Ray gives each worker its GPU"),
        ({"ray": "127.0.0.1:1", "cameras": ["/dev/video0"]}, "is a webcam"),
        ({"model": Path("gone.onnx")}, "gone.onnx"),
    ],
)
def test_what_is_wrong_is_said_before_ray_starts(settings, message, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray was started"))
    with pytest.raises(CamloomError, match=message):
        spot_pipeline(**{"ray": "local"} | settings)


def test_a_site_with_its_evidence_and_counts(nodes, tmp_path):
    stays_with_an_outage(tmp_path, ray=nodes.address, workers=1)


def test_cameras_have_their_own_jobs_and_the_model_is_swapped_on_every_worker_or_none(nodes, tmp_path):
    video = write_scene(tmp_path / "still.mp4", [THINGS] * 30)
    cameras = {"a": {"source": video, "classes": "red"}, "b": {"source": video, "models": "fire", "tile": 200}}
    settings = {"loop": True, "models": {"fire": FIRE}, "track": True, "blur": "moss", "out": tmp_path / "a.sqlite"}

    def last(name):
        return [(x.label, round(x.score, 1)) for x in run.frames[name][-1].objects]

    with Running(colour_pipeline(ray=nodes.address, cameras=cameras, **settings)) as run:
        run.more(3)
        with pytest.raises(CamloomError, match="names the class 'red'"):
            run.pipeline.swap_model(colour_model(0.1), labels=["x", "y", "z"])
        assert (last("a"), len(last("b"))) == ([("red", 0.9)], 4)
        assert stripes(run.pipeline.snapshot("a").result(30).rgb, 240, 40) < 4
        run.pipeline.swap_model(colour_model(0.67))
        run.until(lambda: last("a") == [("red", 0.6)] and ("red", 0.6) in last("b"))
        run.pipeline.update_camera("a", zones={"left": LEFT})
        run.until(lambda: run.stats("a").counts == {"left": {"inside": 1, "entered": 1, "left": 0}})
        assert running(run.pipeline) == [1, 1] and not any(x.moves for x in run.pipeline.stats().values())
