"""A camera's own options, ${ENV}, and the user's files in YAML."""

import base64

import pytest

from camloom import CamloomError, Pipeline
from camloom.config import make_settings, named_sources, read_yaml
from camloom.demo import MODEL
from tests.live import Running, Server


@pytest.fixture
def config(tmp_path, monkeypatch):
    for name, value in {"PW": "hunter2@:/?#% é", "BOTH": "me:hunter2:@", "EMPTY": "", "ODD": "x; hunter2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("URL", "rtsp://me:hunter2%40@cam.example/${PW}")
    monkeypatch.delenv("UNSET", raising=False)

    def write(text):
        (tmp_path / "p.yaml").write_text(text)
        return tmp_path / "p.yaml"

    return write


def test_a_camera_beats_a_flag_which_beats_the_file(config, tmp_path):
    (tmp_path / "a.mp4").write_bytes(b"x")
    path = config(f"""
        model: {MODEL}
        max_fps: 10
        timeout: 1m
        loop: yes
        transport: tcp
        cameras:
          plain: a.mp4
          own: {{source: a.mp4, max_fps: 5, loop: false, transport: auto, timeout: 5s}}
    """)
    with Pipeline.from_yaml(path, max_fps="2", device="cpu") as pipeline:
        pipeline.add_camera("added", tmp_path / "a.mp4", transport="udp", max_fps=None)
        sources = {camera.name: camera.source for camera in pipeline._runner._camera_set.cameras}
        with pytest.raises(CamloomError, match='camera "b": the key \'fps\' is unknown; did you mean "max_fps"'):
            pipeline.add_camera("b", tmp_path / "a.mp4", fps=3)
    assert {name: (x.max_fps, x.loop, x.transport, x.timeout_s) for name, x in sources.items()} == {
        "plain": (2, True, "tcp", 60),
        "own": (5, False, "auto", 5),
        "added": (2, True, "udp", 60),
    }


def test_a_list_may_hold_mappings():
    found = named_sources([{"source": "tcp://a", "timeout": "500ms"}, "tcp://b"], None, make_settings({"timeout": 9}))
    assert {name: source.timeout_s for name, source in found.items()} == {"a": 0.5, "b": 9}


@pytest.mark.parametrize(
    ("written", "url"),
    [
        ("rtsp://me:${PW}@h/a", "rtsp://me:hunter2%40%3A%2F%3F%23%25%20%C3%A9@h/a"),
        ("${UNSET:-rtsp}://${BOTH}@${EMPTY:-h:554}/a", "rtsp://me:hunter2%3A%40@h:554/a"),
        ("rtsp://${BOTH}:${BOTH}@h", "rtsp://me%3Ahunter2%3A%40:me%3Ahunter2%3A%40@h"),
        ("http://h/${UNSET:-a/b}?pwd=${BOTH}&x=1", "http://h/a/b?pwd=me%3Ahunter2%3A%40&x=1"),
        ("${URL}", "rtsp://me:hunter2%40@cam.example/${PW}"),
        ("rtsp://me:$$a$${PW}${EMPTY}@h", "rtsp://me:$$a${PW}@h"),
    ],
)
def test_variables_in_a_url(written, url, config):
    (source,) = read_yaml(config(f"cameras:\n  a:\n    source: {written}"))["cameras"].values()
    assert source.locations == (url.encode(),)


def test_a_server_gets_the_password_as_it_is_in_the_variable(config):
    requests = []

    def serve(client, _):
        requests.append(client.recv(4096))
        client.sendall(b'HTTP/1.0 401 No\r\nWWW-Authenticate: Basic realm="x"\r\nContent-Length: 0\r\n\r\n')

    expected = base64.b64encode("me:hunter2@:/?#% é".encode())
    with Server(serve, "http") as server:
        path = config(f"model: {MODEL}\ndevice: cpu\ncameras:\n  a: http://me:${{PW}}@127.0.0.1:{server.port}/a")
        with Running(Pipeline.from_yaml(path)) as run:
            run.until(lambda: run.stats("a").problem)
    assert any(expected in request for request in requests)


def test_variables_anywhere_and_files_beside_the_config(config, tmp_path):
    text = """
        score: ${UNSET:-0.5}
        max_fps: ${UNSET:-}
        labels: ["${BOTH}", b]
        head: code/Heads.py:Mine
        probe: [a.py:count, package.module:count, /b.py:count]
        remap: {car: vehicle, 007: "${UNSET:-spy}", dog: null}
    """
    assert read_yaml(config(text)) == {
        "score": 0.5,
        "max_fps": None,
        "labels": ["me:hunter2:@", "b"],
        "head": f"{tmp_path}/code/Heads.py:Mine",
        "probe": [f"{tmp_path}/a.py:count", "package.module:count", "/b.py:count"],
        "remap": {"car": "vehicle", "007": "spy", "dog": None},
    }
    assert read_yaml(config("probe: a.py:f\nhead: YOLOX")) == {"probe": [f"{tmp_path}/a.py:f"], "head": "yolox"}
    assert read_yaml(config("probe: a.py\nhead: B.py")) == {"probe": [f"{tmp_path}/a.py"], "head": f"{tmp_path}/B.py"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cameras:\n  a: tcp://x\n  b:\n    source: tcp://${UNSET}", r'yaml", line 4: the variable UNSET is not set'),
        ("out: a${hunter2", r"line 1: a value has a \$\{ that names no variable"),
        ("score: ${PW}", "line 1: score is wrong with the value of PW; use a number from 0 to 1"),
        ("mean: [1, '${ODD}']", "mean is wrong with the value of ODD; check that value"),
        ("cameras:\n  a: tcp://x\n  b: ${PW}", "line 3: camera 'b' is wrong with the value of PW; check the path"),
        ("cameras: ${ODD}", "cameras is wrong with the value of ODD"),
        ("cameras:\n- {source: 'tcp://x', timeout: '${PW}'}", "line 2: a camera is wrong .* PW; use seconds"),
        ("cameras:\n  a: {source: '${URL}', max-fps: 3}", 'line 2: camera "a": the key .* did you mean "max_fps"'),
        ("cameras:\n  a: {sorce: 'tcp://x'}", 'camera "a" has no source: .* did you mean "source"'),
        ("cameras:\n  a: {source: '${URL}', transport: quic}", "transport is 'quic'; use auto, tcp or udp"),
        ("cameras:\n  a: {source: 'tcp://x', max_fps: 0}", "camera \"a\": max_fps is '0'; use a number from"),
        ("cameras:\n  a: {source: 'tcp://x', loop: true}", "only a video file can loop"),
        ("cameras:\n  a: {source: ['tcp://u:hunter2@x']}", 'camera "a" has no source'),
        ("cameras:\n  a: [" + "x," * 33 + "]", 'camera "a" has no source'),
        ("out: " + "${PW}" * 33, "33 variables, over the limit of 32"),
    ],
    ids=lambda value: value[:30],
)
def test_errors_name_the_line_and_never_a_variables_value(text, message, config):
    with pytest.raises(CamloomError, match=message) as caught:
        read_yaml(config(text))
    assert "hunter2" not in str(caught.value)
    assert str(caught.value).count(", line ") == 1
