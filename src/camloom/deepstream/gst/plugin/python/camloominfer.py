"""What GStreamer's Python loader finds. It imports every file of a folder named python, so this one is alone."""

from camloom.deepstream.gst.bindings import Gst
from camloom.deepstream.gst.element import Infer

__gstelementfactory__ = ("camloominfer", Gst.Rank.NONE, Infer)
