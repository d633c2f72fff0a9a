"""The element. Every scan of the plugin imports this, so whatever is heavy is imported when it starts."""

import logging
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from camloom.deepstream.gst.bindings import GObject, Gst, GstBase, GstVideo
from camloom.deepstream.gst.layouts import LAYOUTS
from camloom.errors import CamloomError, SourceError, one_line, without_secrets
from camloom.settings import PROPERTY, SETTINGS, keys_for

log = logging.getLogger("camloom")
_CAPS = Gst.Caps.from_string(f"video/x-raw, format={{ {', '.join(LAYOUTS)} }}, width=[1, max], height=[1, max]")
_FLAG = re.compile(r"(?<= )--(head|labels|input-size|device|backend|layers|trust|blank|track)\b")  # no flags here
_SETTINGS = {
    "model": (None, "An ONNX file, a .loom engine, a known name or an nvinfer config"),
    **{key: (SETTINGS[key].default, SETTINGS[key].summary) for key in keys_for(PROPERTY)},
}
_LIVE = {
    "overlay": (False, "Draw the results into the frames"),
    "post-messages": (True, "Post each frame's event on the bus"),
}
_PROPERTIES: dict[str, tuple[Any, str]] = {
    **_SETTINGS,
    "options": (None, "Any other settings, as NAME=VALUE pairs with spaces between them"),
    "config": (None, "A YAML file of settings. Properties and options go before it"),
    "camera": (None, "The camera's name in events. The element's own if unset"),
    **_LIVE,
}
# GObject only warns of a value out of range, and goes on with the old one. So camloom checks them, at the start.
_RANGES = {float: (-sys.float_info.max, sys.float_info.max), int: (-(1 << 31), (1 << 31) - 1)}


def _declared(name: str, default: Any, text: str) -> tuple[Any, ...]:
    kind = str if default is None else type(default)
    mutable = Gst.PARAM_MUTABLE_PLAYING if name in _LIVE else Gst.PARAM_MUTABLE_READY
    return kind, name, text, *_RANGES.get(kind, ()), default, int(GObject.ParamFlags.READWRITE) | mutable


class Infer(GstBase.BaseTransform):  # type: ignore[misc]
    """It works in place. If others hold the buffer too, GStreamer makes a new one around the same memory."""

    __gtype_name__ = "CamloomInfer"
    __gstmetadata__ = ("camloom inference", "Filter/Analyzer/Video", "Runs a vision model on each frame", "camloom")
    __gsttemplates__ = (
        Gst.PadTemplate.new("sink", Gst.PadDirection.SINK, Gst.PadPresence.ALWAYS, _CAPS),
        Gst.PadTemplate.new("src", Gst.PadDirection.SRC, Gst.PadPresence.ALWAYS, _CAPS),
    )
    __gproperties__ = {name: _declared(name, *rest) for name, rest in _PROPERTIES.items()}  # noqa: RUF012

    def __init__(self) -> None:
        super().__init__()
        self._given: dict[str, Any] = {}
        self._stream: Any = None
        self._reader: Any = None
        self._shown: Any = None  # the last results, for the overlay of the frames that `interval` leaves out
        self._has_failed = False

    def _value(self, name: str) -> Any:
        return self._given.get(name, _PROPERTIES[name][0])

    def do_get_property(self, spec: Any) -> Any:
        return self._value(spec.name)

    def do_set_property(self, spec: Any, value: Any) -> None:
        self._given[spec.name] = value
        if self._stream and spec.name not in _LIVE:
            self.report(Gst.MessageType.WARNING, f"{spec.name} changes only at the next start; go to READY and back")

    def do_start(self) -> bool:
        try:
            with _notices_to(self):
                from camloom.deepstream.gst.options import choose
                from camloom.deepstream.gst.stream import ElementStream

                given = {key: value for key, value in self._given.items() if key in _SETTINGS and value is not None}
                model, settings = choose(given, self._value("options"), self._value("config"))
                self._stream = ElementStream(self._value("camera") or self.get_name(), model, settings)
        except Exception as error:
            return self._fail(error)
        self._has_failed = False
        return True

    def do_stop(self) -> bool:
        stream, self._stream, self._shown = self._stream, None, None
        if stream:
            stream.close()
        return True

    def do_set_caps(self, caps: Any, _: Any) -> bool:
        from camloom.deepstream.gst.buffers import Reader

        try:
            self._reader, self._shown = Reader(caps), None
        except Exception as error:
            return self._fail(error)
        return True

    def do_propose_allocation(self, _: Any, query: Any) -> bool:
        """Downstream gets the same buffers, so it answers. But Python cannot read a crop meta, so upstream crops."""
        if not self.srcpad.peer_query(query):
            return False
        has_crop, index = query.find_allocation_meta(GstVideo.video_crop_meta_api_get_type())
        if has_crop:
            query.remove_nth_allocation_meta(index)
        return True

    def do_transform_ip(self, buffer: Any) -> Any:
        try:
            if not self._has_failed:
                self._process(buffer)
                return Gst.FlowReturn.OK
        except Exception as error:
            self._fail(error)
        return Gst.FlowReturn.ERROR

    def _process(self, buffer: Any) -> None:
        from camloom.deepstream.gst import overlay, results

        if not self._reader:
            raise SourceError("a buffer has come without caps; put a decoder or rawvideoparse before the element")
        stream = self._stream
        if (number := stream.count()) is not None:
            time_ns = self.segment.to_stream_time(Gst.Format.TIME, buffer.pts) if self._has_times() else None
            pts_s = None if time_ns in (None, Gst.CLOCK_TIME_NONE) else round(time_ns / Gst.SECOND, 6)
            with self._reader.mapped(buffer) as raw:
                self._shown = stream.analyse(raw, number, pts_s)
            if self._shown:
                results.attach(buffer, self._shown)
                if self._value("post-messages"):
                    self.post_message(results.message(self, buffer, self._shown))
        if self._value("overlay") and self._shown and (self._shown.objects or self._shown.counts):
            with self._reader.mapped(buffer, write=True) as raw:
                overlay.draw(raw, self._shown, stream.source, stream.font)

    def _has_times(self) -> bool:
        return self.segment.format == Gst.Format.TIME

    def do_sink_event(self, event: Any) -> bool:
        if event.type in (Gst.EventType.FLUSH_STOP, Gst.EventType.STREAM_START) and self._stream:
            self._stream.interrupt()
            self._shown = None
        return GstBase.BaseTransform.do_sink_event(self, event)

    def _fail(self, error: Exception) -> bool:
        self._has_failed = True
        if isinstance(error, CamloomError):
            self.report(Gst.MessageType.ERROR, str(error))
        else:  # a fault of ours, or of a library: the message's debug text keeps the traceback
            text = without_secrets(f"{type(error).__name__}: {one_line(error)}")
            self.report(Gst.MessageType.ERROR, text, without_secrets(traceback.format_exc()))
        return False

    def report(self, kind: Any, text: str, debug: str = "") -> None:
        text, debug = (_FLAG.sub(r"\1", x.encode(errors="replace").decode()) for x in (text, debug))
        domain, code = Gst.LibraryError.quark(), Gst.LibraryError.FAILED
        self.message_full(kind, domain, code, text, debug or None, "camloominfer", "", 0)


@contextmanager
def _notices_to(element: Infer) -> Iterator[None]:
    """What this thread logs goes on the bus: the head that was inferred, the device that was chosen, any warning."""
    thread = threading.get_ident()

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread:
                text = record.getMessage()
                if record.levelno >= logging.WARNING:
                    element.report(Gst.MessageType.WARNING, text)
                else:
                    element.report(Gst.MessageType.INFO, text, text)  # gst-launch shows only the second

    handler, level = Handler(logging.INFO), log.level
    log.addHandler(handler)
    log.setLevel(min(log.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeHandler(handler)
