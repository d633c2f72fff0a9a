"""deepstream-app's sinks as outputs."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from camloom.config.deepstream.group import Group

_FAKE, _WINDOW, _FILE, _RTSP, _SCREEN, _BROKER = range(1, 7)


def outputs_of(groups: dict[str, Group], given: Mapping[str, Any], is_mosaic: bool) -> dict[str, Any]:
    """Takes its groups out of `groups`. A sink that others rely on is refused, unless `given` has a stand-in."""
    values: dict[str, Any] = {}
    for sink in [groups.pop(name) for name in list(groups) if name.startswith("sink")]:
        if not sink.is_enabled():
            continue
        kind = sink.integer("type", _FAKE, _FAKE, _BROKER)
        key = {_FILE: "video", _BROKER: "mqtt"}.get(kind)
        if key in values:
            sink.warn(None, f"is left out, since a pipeline has one {key} output")
        elif kind == _FILE and key not in given:
            values["video"] = _video(sink, is_mosaic)
        elif kind == _BROKER and key not in given:
            values["mqtt"] = _mqtt(sink, given)
        elif kind == _RTSP and not {"serve", "video"} & given.keys():
            raise sink.refusal(None, "serves RTSP, which camloom does not; set enable=0, or pass --serve or --video")
        elif kind in (_WINDOW, _SCREEN, _RTSP) and "serve" not in given:
            sink.warn(None, "shows the video, and camloom has no window; --serve 8080 shows it in a browser")
        sink.ignore_rest()
    return values


def _video(sink: Group, is_mosaic: bool) -> str:
    if not (path := Path((sink.text("output-file") or "").strip())).name:
        raise sink.refusal(None, "has no output-file; name the video there")
    path = path.absolute()  # deepstream-app takes this one from the current folder
    suffix = ".mkv" if sink.integer("container") == 2 else ".mp4"
    path = path if path.suffix.lower() in (".mp4", ".mkv") else path.with_name(path.name + suffix)
    if sink.integer("codec", 1) != 1:
        sink.warn("codec", "is not honoured; the video is H.264")
    if not is_mosaic:
        sink.warn(None, "records one source in DeepStream; here each camera gets a file")
    return str(path if is_mosaic else path.with_name(f"{path.stem}-{{camera}}{path.suffix}"))


def _mqtt(sink: Group, given: Mapping[str, Any]) -> str | None:
    if "mqtt" not in Path(sink.text("msg-broker-proto-lib") or "").name.lower():
        if {"sink", "out"} & given.keys():
            sink.warn("msg-broker-proto-lib", "is not loaded, so that broker gets nothing")
            return None
        raise sink.refusal(
            "msg-broker-proto-lib", "is not MQTT's, camloom's only protocol; set enable=0, or pass --mqtt or --sink"
        )
    host, port, topic = [*sink.texts("msg-broker-conn-str"), "", "", ""][:3]
    topic = (sink.text("topic") or topic).strip()
    if not (re.fullmatch(r"[\w.-]+", host) and port.isdecimal() and topic):
        raise sink.refusal("msg-broker-conn-str", "is incomplete; write HOST;PORT, and give a topic")
    if sink.text("msg-broker-config"):
        sink.warn("msg-broker-config", "is not read; put a user, a password or TLS into the URL of --mqtt")
    sink.warn(None, "publishes camloom's events, which do not follow nvmsgconv's schema")
    return f"mqtt://{host}:{port}/{quote(topic, errors='surrogateescape')}"
