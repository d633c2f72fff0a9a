"""deepstream-app's configs, `import-deepstream`, and the real files."""

import subprocess
import sys
from pathlib import Path

import pytest

from camloom import CamloomError, Pipeline
from camloom.config import make_settings, named_sources, read_config
from camloom.config.deepstream.importing import import_files
from tests import needs
from tests.media import packets_of, read_events, write_video
from tests.nvinfer.files import config, constant_model, rows_model

PRIMARY = "[primary-gie]\nenable=1\nconfig-file=infer.txt\n"
APP = f"""[application]\nenable-perf-measurement=1\n[tiled-display]\nenable=1\nrows=2
[source0]\nenable=1\ntype=3\nuri=file://clip%d.mp4\nnum-sources=2\n[source1]\nenable=0\ntype=5
[source2]\nenable=1 # on\ntype=2\nuri=file://clip0.mp4\ndrop-frame-interval=2
[sink0]\nenable=1\ntype=3\noutput-file=seen.mp4\n[sink1]\nenable=1\ntype=2\n[streammux]\nwidth=1920\nheight=1080
{PRIMARY}interval=1\ngie-unique-id=7\n[tracker]\nenable=1\nll-lib-file=a.so
[secondary-gie0]\nenable=1\nconfig-file=kind.txt\noperate-on-gie-id=7\noperate-on-class-ids=1;\n[nvds-analytics]\nenable=0
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config(tmp_path, "interval=9\ngie-unique-id=1")


def camloom(*arguments):
    return subprocess.run([sys.executable, "-m", "camloom", *map(str, arguments)], capture_output=True, text=True)


def app(text, name="app.txt", **given):
    Path(name).write_text(text)
    return read_config(Path(name), given)


def events(path):
    return sorted(((x["camera"], x["frame"], x["objects"]) for x in read_events(Path(path))), key=lambda x: x[:2])


def test_an_app_runs_and_so_does_its_import(tmp_path):
    for index in range(2):
        write_video(tmp_path / f"clip{index}.mp4", 8)
    rows_model("model.onnx", [(0, 0, 99, 99, 0.9, 0), (200, 200, 400, 400, 0.8, 1)])
    constant_model("kind.onnx", {"scores": [0.1, 0.9]}, (8, 8))
    Path("kinds ${x}.txt").write_text("no;${HOME}")
    config(
        tmp_path,
        "is-classifier=1\nlabelfile-path=kinds ${x}.txt\ninput-object-min-width=9",
        "kind.txt",
        "onnx-file=kind.onnx\n",
    )
    Path("app.txt").write_text(APP)
    result = camloom("run", "app.txt", "--out", "direct.jsonl", "--device", "cpu")
    assert result.returncode == 0 and "no window" in result.stderr and "pixels at 1920x1080" in result.stderr
    direct = events("direct.jsonl")
    expected = [(f"source0-{x}", y) for x in range(2) for y in range(0, 8, 2)] + [("source2", 0), ("source2", 4)]
    assert [event[:2] for event in direct] == expected and packets_of(tmp_path / "seen.mp4")
    plain, classified = direct[3][2]
    assert plain["track_id"] and "attributes" not in plain
    assert classified["attributes"] == {"secondary-gie0": {"class_id": 1, "label": "${HOME}", "score": 0.9}}

    Path("new").mkdir()
    assert camloom("import-deepstream", "app.txt", "-o", "new/pipeline.yaml").returncode == 0
    text = Path("new/pipeline.yaml").read_text()
    assert "model: ../model.onnx" in text and "[nvds-analytics]: it is not enabled" in text
    with Pipeline.from_yaml("new/pipeline.yaml", out="imported.jsonl", overwrite=True, device="cpu") as pipeline:
        pipeline.run()
    assert events("imported.jsonl") == direct
    assert "exists" in camloom("import-deepstream", "app.txt", "-o", "new/pipeline.yaml").stderr
    assert "one of the configs" in camloom("import-deepstream", "app.txt", "-o", "app.txt", "--overwrite").stderr


def test_live_sources_and_a_broker(caplog):
    values = app(
        f"""{PRIMARY}[source-list]\nlist=rtsp://u:hunter2@a.example/1;usb:2;\nsensor-name-list=gate;desk
        [source-attr-all]\nenable=1\nselect-rtp-protocol=4\nrtsp-reconnect-interval-sec=30\nlatency=100
        [sink0]\nenable=1\ntype=6\nmsg-broker-proto-lib=/lib/libnvds_mqtt_proto.so\nmsg-broker-conn-str=b.example;1883
        topic=a/b\n[tests]\nfile-loop=1\n[application]\nglobal-gpu-id=1\ngie-kitti-output-dir=out"""
    )
    sources = named_sources(values["cameras"])
    assert [(name, x.kind, x.transport, x.timeout_s) for name, x in sources.items()] == [
        ("gate", "url", "tcp", 30),
        ("desk", "webcam", "tcp", 30),
    ]
    assert (values["mqtt"], values["loop"], values["device"]) == ("mqtt://b.example:1883/a/b", True, "cuda:1")
    assert "gie-kitti-output-dir" in caplog.text and "hunter2" not in caplog.text
    Path("app.txt").chmod(0o600)
    import_files([Path("app.txt")], {}, Path("pipeline.yaml"))
    assert Path("pipeline.yaml").stat().st_mode & 0o777 == 0o600


def test_the_yaml_form_with_its_table_of_sources(tmp_path):
    Path("sources.csv").write_text("enable,type,uri,num-sources\n1,3,file://a%20b.mp4,1\n0,4,rtsp://a.example,1\n")
    values = app(
        "source:\n  csv-file-path: sources.csv\nprimary-gie:\n  enable: 1\n  config-file-path: infer.txt", "a.yml"
    )
    assert (values["cameras"], values["interval"]) == ({"source0": str(tmp_path / "a b.mp4")}, 9)


@pytest.mark.parametrize(
    ("text", "message", "remedy"),
    [
        ("[sink0]\nenable=1\ntype=4", "serves RTSP", {"serve": "8080"}),
        ("[sink0]\nenable=1\ntype=6\nmsg-broker-proto-lib=libnvds_kafka_proto.so", "not MQTT's", {"sink": "a.py:b"}),
        ("plugin-type=1", "Triton", {"model": "infer.txt"}),
        ("config-file=gone.txt", "gone.txt.*does not exist", {"model": "infer.txt"}),
        ("enable=0", "no enabled .primary-gie.", {"model": "a.onnx"}),
        ("[source0]\nenable=1\ntype=5", "CSI", None),
        ("[source0]\nenable=1\ntype=2\nuri=u:hunter2@a.example", "no URL; write", None),
        ("[nvds-analytics]\nenable=1", "zones and lines", None),
        ("[property]", "give it as --model", None),
    ],
)
def test_refusals(text, message, remedy):
    with pytest.raises(CamloomError, match=message) as caught:
        app(PRIMARY + text)
    assert "hunter2" not in str(caught.value)
    assert remedy is None or app(PRIMARY + text, **remedy)["model"]


REFUSED = {
    "lpd_yolov4-tiny_us.yml": r"\.etlt",
    "lpr_config_sgie_us.txt": r"\.etlt",
    "deepstream_app_config.txt": 'config_infer_primary.txt", which does not exist',
}


def test_every_real_config_imports_or_is_refused(caplog):
    folder, target = needs.data("deepstream"), Path("pipeline.yaml")
    paths = [path for path in sorted(folder.glob("*/*")) if "config" in path.name or path.suffix == ".yml"]
    assert len(paths) == 8
    for path in paths:
        if path.name in REFUSED:
            with pytest.raises(CamloomError, match=REFUSED[path.name]):
                import_files([path], {}, target)
            given = {"model": "a.onnx", "head": "ctc"} if "lpr_" in path.name else {"model": "a.onnx", "head": "yolov5"}
            given = {"model": folder / "yolo/config_infer_primary_yolox.txt"} if "app" in path.name else given
            import_files([path], given | {"iou": 0.5}, target)
        else:
            import_files([path], {}, target)
    import_files(sorted(folder.glob("test2/*")), {}, target)
    values = read_config(target, {"model": "a.onnx"})
    (maker,) = values["crop_models"]
    assert (maker.classes, maker.min_size, maker.settings["score"], maker.settings["color"]) == (
        ("#0",),
        (64, 64),
        0.51,
        "bgr",
    )
    assert make_settings({key: x for key, x in values.items() if key != "model"}).head == "detectnet"
    assert "unknown" not in caplog.text


@pytest.mark.parametrize(
    ("name", "model", "flags"),
    [
        ("yoloV5", "yolov5n_fp16", "--head yolov5 --color rgb --fit center --scale 0.0039215697906911373"),
        ("yoloV8", "yolov8n", "--head yolov8 --color rgb --fit center --scale 0.0039215697906911373"),
        ("yolox", "yolox_nano", "--head yolox --color bgr --fit corner --scale 1"),
    ],
)
def test_the_yolo_configs_give_the_events_of_flags(name, model, flags):
    path, clip = needs.data(f"deepstream/yolo/config_infer_primary_{name}.txt"), needs.data("video/street.avi")
    model = needs.data(f"models/{model}.onnx")
    run = "run", clip, "--interval", 99, "--device", "cpu", "--model", model
    flags += " --pad 0 --interpolation nearest --rounding down --score 0.25 --iou 0.45"
    assert camloom(*run, "--model", path, "--out", "config.jsonl").returncode == 0
    assert (
        camloom(*run, *flags.split(), "--labels", path.with_name("labels.txt"), "--out", "flags.jsonl").returncode == 0
    )
    found = events("config.jsonl")
    assert found == events("flags.jsonl") and len(found) == 8
    assert all(sum(x["label"] == "person" for x in objects) >= 2 for _, _, objects in found)


def test_a_wrapped_line_or_a_bad_escape_shows_no_password(caplog):
    caplog.set_level("INFO")
    app(f"{PRIMARY}[source-list]\nlist=rtsp://a.example/1;\nrtsp://u:hunter2@b.example/1?channel=2")
    assert "line 6" in caplog.text and "hunter2" not in caplog.text
    with pytest.raises(CamloomError, match="backslash") as caught:
        app(f"{PRIMARY}[sink_a]\nenable=1\ntype=6\nmsg-broker-proto-lib=mqtt.so\nmsg-broker-conn-str=a;1;t;hun\\ker2")
    assert "ker2" not in str(caught.value)


def test_what_the_apps_parser_does_with_odd_files(tmp_path, caplog):
    Path("sources.csv").write_text("# cameras\n\nenable,type,uri,select-rtp-protocol\n1,4,rtsp://a.example,1\n")
    values = app(
        f"""{PRIMARY}gpu-id=0\nintervall=3\n[application]\nglobal-gpu-id=1\n[source]\ncsv-file-path=sources.csv
        [sink-file]\nenable=1\ntype=3\ncontainer=2\noutput-file=out\n[nvds-analytics]\nconfig-file=a"""
    )
    assert values["cameras"] == {"source0": {"source": "rtsp://a.example", "transport": "udp"}}
    assert values["video"] == str(tmp_path / "out.mkv") and "device" not in values
    assert 'did you mean "interval"' in caplog.text


def test_the_advice_works_for_a_secondary_model_and_in_an_import(tmp_path):
    config(
        tmp_path, "process-mode=2\ntlt-encoded-model=a.etlt\nnetwork-type=1\nparse-classifier-func-name=A", "b.txt", ""
    )
    Path("app.txt").write_text(f"{PRIMARY}[secondary-gie-0]\nenable=1\nconfig-file=b.txt\n[sink0]\nenable=1\ntype=4")
    for files, name, flags in ((["app.txt"], "secondary-gie-0", ["--serve", 80]), (["infer.txt", "b.txt"], "b", [])):
        command = ["import-deepstream", *files, "--overwrite", "--zones", "a=0,0,1,0,1,1", *flags, "--crop-models"]
        assert f"pass --crop-models {name}.head=" in camloom(*command, f"{name}=b.onnx").stderr
        assert camloom(*command, f"{name}=b.onnx", "--crop-models", f"{name}.head=lprnet").returncode == 0
        values = read_config(Path("pipeline.yaml"), {})
        (reader,) = values["crop_models"]
        assert (reader.model, reader.settings["head"], len(values["zones"])) == (str(tmp_path / "b.onnx"), "lprnet", 1)
