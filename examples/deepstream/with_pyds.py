"""Decode a YOLO model in a pyds pipeline: python with_pyds.py file:///path/to/video.mp4"""

import sys
from pathlib import Path

import gi

gi.require_version("Gst", "1.0")
from gi.repository import Gst  # noqa: E402

from camloom.deepstream import Probe  # noqa: E402

config = Path(__file__).with_name("config_infer.txt")
Gst.init(None)
pipeline = Gst.parse_launch(
    f'nvurisrcbin uri="{sys.argv[1]}" ! mux.sink_0 nvstreammux name=mux batch-size=1 width=1920 height=1080 '
    f'! nvinfer name=infer config-file-path="{config}" ! nvvideoconvert ! nvdsosd ! fakesink'
)

probe = Probe(config, remap={"truck": "car"})
pipeline.get_by_name("infer").get_static_pad("src").add_probe(Gst.PadProbeType.BUFFER, probe)

pipeline.set_state(Gst.State.PLAYING)
end = pipeline.get_bus().timed_pop_filtered(Gst.CLOCK_TIME_NONE, Gst.MessageType.EOS | Gst.MessageType.ERROR)
pipeline.set_state(Gst.State.NULL)
print(probe.stats())
if end.type == Gst.MessageType.ERROR:
    sys.exit(end.parse_error()[0].message)
