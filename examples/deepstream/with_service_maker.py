"""Decode a YOLO model in a pyservicemaker pipeline: python with_service_maker.py file:///path/to/video.mp4"""

import sys
from pathlib import Path

from pyservicemaker import Pipeline

from camloom.deepstream import Probe

config = Path(__file__).with_name("config_infer.txt")
pipeline = Pipeline("detect")
pipeline.add("nvurisrcbin", "source", {"uri": sys.argv[1]})
pipeline.add("nvstreammux", "mux", {"batch-size": 1, "width": 1920, "height": 1080})
pipeline.add("nvinfer", "infer", {"config-file-path": str(config)})
pipeline.add("nvosdbin", "osd").add("fakesink", "sink")
pipeline.link(("source", "mux"), ("", "sink_%u")).link("mux", "infer", "osd", "sink")

probe = Probe(config, remap={"truck": "car"})
pipeline.attach("infer", probe.for_service_maker())

pipeline.start().wait()
print(probe.stats())
