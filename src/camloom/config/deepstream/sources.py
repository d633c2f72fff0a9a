"""deepstream-app's sources as cameras."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from camloom.config.deepstream.group import Group
from camloom.config.deepstream.syntax import read_table
from camloom.files import path_problem
from camloom.video.limits import MAX_CAMERAS, MAX_CLUSTER_CAMERAS, check_count

_V4L2, _URI, _MANY_URIS, _RTSP = 1, 2, 3, 4
_TCP = 4  # GStreamer's bit for it; the lower two are UDP's
_MAX_TIMEOUT_S = 600
_LOST = {
    "smart-record": "records clips, which camloom does not; --video records all, and a probe can take frame.pixels()",
    "intra-decode-enable": "is not honoured, so every frame is decoded; --max-fps limits those that are inferred",
    "camera-width": "and the webcam's other modes are not honoured; it is opened as it is set up",
}


def cameras_of(groups: dict[str, Group], interval: int) -> dict[str, Any]:
    """Takes its groups out of `groups`. `interval` is the model's."""
    numbered = {name: groups.pop(name) for name in list(groups) if re.fullmatch("source[0-9]+", name)}
    if table := groups.pop("source", None):
        if not (path := table.path("csv-file-path")):
            raise table.refusal(None, "has no csv-file-path; name the table of sources there")
        numbered |= {group.name: group for group in read_table(path, table.report)}
        table.finish()
    if listing := groups.pop("source-list", None):
        return _listed(listing, groups.pop("source-attr-all", None), numbered, interval)
    cameras: dict[str, Any] = {}
    for name, group in numbered.items():
        if not group.is_enabled():
            continue
        places, options = _places(group), _options(group, interval)
        for index, place in enumerate(places):
            cameras[f"{name}-{index}" if len(places) > 1 else name] = _camera(place, options)
        check_count(len(cameras), MAX_CLUSTER_CAMERAS)
    return cameras


def _listed(listing: Group, shared: Group | None, own: Mapping[str, Group], interval: int) -> dict[str, Any]:
    uris = listing.texts("list")
    check_count(len(uris), MAX_CLUSTER_CAMERAS)
    lists = listing.texts("sensor-name-list"), listing.texts("sensor-id-list"), [f"source{x}" for x in range(len(uris))]
    names = next(names for names in lists if len(set(filter(None, names))) == len(names) == len(uris))
    if listing.integer("use-nvmultiurisrcbin"):
        listing.warn("use-nvmultiurisrcbin", "opens DeepStream's REST API; camloom's is --serve PORT --keep-open")
    listing.ignore_rest()
    usual, cameras = _options(shared, interval) if shared else {}, {}
    for index, (name, uri) in enumerate(zip(names, uris, strict=True)):
        group = own.get(f"source{index}")
        if group and not group.is_enabled(1):
            continue
        place = (
            _place(group, "uri", group.text("uri") or "") if group and "uri" in group else _place(listing, "list", uri)
        )
        cameras[name] = _camera(place, usual | (_options(group, interval) if group else {}))
    for name in sorted(own.keys() - set(lists[-1])):
        own[name].ignore_all("source-list has no such source")
    return cameras


def _places(group: Group) -> list[str]:
    kind = group.integer("type")
    if kind == _V4L2:
        return [f"/dev/video{group.integer('camera-v4l2-dev-node', high=999)}"]
    if kind not in (_URI, _MANY_URIS, _RTSP):
        raise group.refusal("type", f"is {kind}; camloom reads types 1 to 4: V4L2 cameras, files and URLs, but no CSI")
    if not (uri := group.text("uri")):
        raise group.refusal(None, "has no uri; give a file:// or a camera's URL")
    if kind != _MANY_URIS:
        return [_place(group, "uri", uri)]
    count = max(group.integer("num-sources", high=MAX_CAMERAS), 1)
    return [_place(group, "uri", _numbered(uri, index)) for index in range(count)]


def _numbered(uri: str, index: int) -> str:
    return re.sub("%(0[0-9])?d", lambda match: match[0] % index, uri, count=1)


def _place(group: Group, key: str, uri: str) -> str:
    uri, folder = uri.strip(), group.entries[key].file.resolve().parent
    path = unquote(uri.removeprefix("file://")) if uri.startswith("file://") else None
    if problem := path_problem(path or uri, folder):
        raise group.refusal(key, problem)
    if path is not None:
        return str(folder / path)
    if match := re.fullmatch("usb:([0-9]{1,3})", uri):
        return f"/dev/video{match[1]}"
    if "://" not in uri:
        raise group.refusal(key, "has a source that is no URL; write file://PATH, or the camera's URL")
    return uri


def _options(group: Group, interval: int) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if (every := group.integer("drop-frame-interval", high=1 << 16)) > 1:
        options["interval"] = every * (interval + 1) - 1
    if 0 < (protocols := group.integer("select-rtp-protocol")) <= _TCP:
        options["transport"] = "tcp" if protocols == _TCP else "udp"
    if seconds := group.integer("rtsp-reconnect-interval-sec"):
        options["timeout"] = min(seconds, _MAX_TIMEOUT_S)
    for key, text in _LOST.items():
        if group.integer(key):
            group.warn(key, text)
    group.ignore("a camera is retried for ever", "rtsp-reconnect-attempts")
    group.ignore_rest()
    return options


def _camera(place: str, options: dict[str, Any]) -> Any:
    return {"source": place, **options} if options else place
