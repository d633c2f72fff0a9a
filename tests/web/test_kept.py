"""Cameras that are added or removed over the API stay so after a restart."""

import errno
import json
import os
from pathlib import Path

import pytest

from camloom import CamloomError
from camloom.diagnose.trial import Trial
from tests.live import TcpCamera, refusing_port
from tests.media import spot_pipeline
from tests.web.serving import NAMES, running, wait_for

ZONES = {"spot": [[0.2, 0.6], [0.6, 0.6], [0.6, 0.9], [0.2, 0.9]]}


@pytest.fixture
def dead():
    with refusing_port() as port:
        yield f"tcp://127.0.0.1:{port}"


@pytest.fixture
def state(tmp_path):
    return {"state": str(tmp_path)}


def test_additions_and_removals_outlast_a_restart(tmp_path, state, packets, dead):
    settings = {"cameras": dict.fromkeys(("hall", "dock", "roof"), dead), "track": True, **state}
    with TcpCamera(packets) as camera:
        with running(**settings) as (_, client):
            assert {client.add(name=name, source=dead).status for name in NAMES} == {201}
            assert {client.remove(name).status for name in ("hall", "dock", NAMES[0])} == {204}
            assert client.add(name="dock", source=camera.url, zones=ZONES).status == 201
            assert client.add(name="refused", source=dead, max_fps=-1).status == 400
            assert (tmp_path / "cameras.json").stat().st_mode & 0o777 == 0o600
            assert "dock" in json.loads((tmp_path / "cameras.json").read_text())["added"]  # before any clean end
        with running(**settings) as (pipeline, client):
            assert set(pipeline.stats()) == {"roof", "dock", *NAMES[1:]}
            wait_for(lambda: client.cameras()["dock"]["counts"].get("spot", {}).get("inside"))


def test_without_a_state_setting_only_the_same_command_gets_them(dead):
    with running() as (_, client):
        assert client.add(name="gate", source=dead).status == 201
    with running(cameras={"other": dead}) as (pipeline, _):
        assert list(pipeline.stats()) == ["other"]
    with running() as (pipeline, _):
        assert list(pipeline.stats()) == ["gate"]


def test_format_1_opens(tmp_path, state, dead, caplog):
    text = Path(__file__).with_name("cameras-format1.json").read_text()
    (tmp_path / "cameras.json").write_text(text.replace("PORT", dead.rpartition(":")[2]))
    with running(cameras={"hall": dead}, track=True, **state) as (pipeline, _):
        ((name, source),) = ((camera.name, camera.source) for camera in pipeline._runner.cameras())
        assert (name, source.max_fps, source.transport, len(source.zones)) == ("yard/gate", 5, "tcp", 1)
    assert "hunter2" not in caplog.text


def test_a_camera_that_cannot_start_is_shown_and_still_kept(state, dead, caplog):
    with running(labels=["car"], **state) as (_, client):
        assert {client.add(name=name, source=dead, classes=["car"]).status for name in ("gate", "old")} == {201}
    with running(**state) as (pipeline, client):  # its model has no such class
        gate = client.cameras()["gate"]
        assert (gate["state"], "car" in gate["problem"], pipeline.stats()) == ("failed", True, {})
        assert client.metrics()["camloom_camera_up", "gate"] == 0
        assert (client.add(name="yard", source=dead).status, client.remove("old").status) == (201, 204)
    assert "still kept" in caplog.text
    with running(labels=["car"], **state) as (pipeline, _):
        assert list(pipeline.stats()) == ["gate", "yard"]


def test_a_kept_camera_whose_host_is_gone_is_retried(tmp_path, state, dead):
    kept = {"format": 1, "added": {"gate": {"source": dead}, "file": {"source": __file__}}}
    (tmp_path / "cameras.json").write_text(json.dumps(kept))
    with running(**state) as (_, client):
        wait_for(lambda: client.cameras()["gate"]["state"] == "reconnecting")
        assert "not a network URL" in client.cameras()["file"]["problem"]
    assert json.loads((tmp_path / "cameras.json").read_text()) == kept


def test_a_camera_that_leaves_the_config_and_returns_runs_again(state, dead):
    with running(cameras={"hall": dead}, **state) as (_, client):
        assert client.remove("hall").status == 204
    spot_pipeline(serve="0", **state).close()
    with spot_pipeline(cameras={"hall": dead}, serve="0", **state) as pipeline:
        assert list(pipeline.stats()) == ["hall"]


def test_a_change_that_cannot_be_kept_is_not_made(tmp_path, state, dead, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with running(**state) as (pipeline, client):
        assert client.add(name="gate", source=dead).status == 201
        before = (tmp_path / "cameras.json").read_bytes()
        monkeypatch.setattr(os, "fsync", full)
        for reply in (client.add(name="yard", source=dead), client.remove("gate")):
            assert (reply.status, "No space left" in reply.json["error"]) == (500, True)
        assert (list(pipeline.stats()), (tmp_path / "cameras.json").read_bytes()) == (["gate"], before)


@pytest.mark.parametrize(
    ("text", "words"), [('{"format": 3, "x": 1}', "format 3"), ('{"format": 1, "add', "repair it")]
)
def test_a_file_that_cannot_be_read_is_refused_and_left(text, words, tmp_path, state):
    (tmp_path / "cameras.json").write_text(text)
    with pytest.raises(CamloomError, match=f"{words}.*move the file away"):
        spot_pipeline(serve="0", **state)
    assert (tmp_path / "cameras.json").read_text() == text


def test_a_trial_leaves_a_deployments_cameras_alone(state, dead, clip):
    with running(**state) as (_, client):
        assert client.add(name="gate", source=dead).status == 201
    trial = Trial(None, {"cameras": [clip], "serve": "0", "device": "cpu", **state}, None)
    with trial.open() as pipeline:
        assert pipeline.stats() == {}
