"""camloom's DeepStream probe for YOLO models, for Python 3.8 or later with NumPy and pyds alone.

    probe = Probe("config_infer_primary.txt", remap={"truck": "car"})
    nvinfer.get_static_pad("src").add_probe(Gst.PadProbeType.BUFFER, probe)

`camloom export-probe` writes this package.
"""

from camloom.deepstream.portable.probe import PortableProbe as Probe

__all__ = ["Probe"]
