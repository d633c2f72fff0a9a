"""A GStreamer element that does its own arithmetic on heatmaps, and then max pooling. See docs/gstreamer.md.

A buffer is one float32 [channels, height, width] tensor, and the caps carry that shape. The input is read where it
lies, and the maxima are written straight into the output buffer.
"""

import gi
import numpy as np

from camloom import CamloomError, ops

gi.require_version("Gst", "1.0")
gi.require_version("GstBase", "1.0")
from gi.repository import GObject, Gst, GstBase  # noqa: E402

Gst.init(None)
TENSOR = Gst.Caps.from_string("application/x-tensor, type=float32, channels=[1, max], height=[1, max], width=[1, max]")


def shape_of(caps):
    return tuple(caps.get_structure(0).get_value(name) for name in ("channels", "height", "width"))


class HeatmapPool(GstBase.BaseTransform):
    __gtype_name__ = "HeatmapPool"
    __gstmetadata__ = ("Heatmap pooling", "Filter", "A sigmoid, then MaxPool2d", "camloom")
    __gsttemplates__ = (
        Gst.PadTemplate.new("sink", Gst.PadDirection.SINK, Gst.PadPresence.ALWAYS, TENSOR),
        Gst.PadTemplate.new("src", Gst.PadDirection.SRC, Gst.PadPresence.ALWAYS, TENSOR),
    )
    kernel = GObject.Property(type=int, default=3, minimum=1, maximum=1024, blurb="The window's side")
    stride = GObject.Property(type=int, default=1, minimum=1, maximum=1024, blurb="The step between windows")
    padding = GObject.Property(type=int, default=1, minimum=0, maximum=512, blurb="At most half of kernel")

    def do_transform_caps(self, direction, caps, wanted):
        other = Gst.Caps.new_empty()
        for index in range(caps.get_size()):
            structure = caps.get_structure(index).copy()
            for name in ("height", "width"):
                is_fixed, side = structure.get_int(name)
                if is_fixed and direction == Gst.PadDirection.SINK:
                    structure.set_value(name, (side + 2 * self.padding - self.kernel) // self.stride + 1)
                else:  # several inputs give the same output
                    structure.remove_field(name)
            other.append_structure(structure)
        other = other.intersect(TENSOR)
        return wanted.intersect(other) if wanted else other

    def do_transform_size(self, direction, caps, size, other_caps):
        return True, 4 * int(np.prod(shape_of(other_caps)))

    def do_set_caps(self, incoming, outgoing):
        self.scores, self.pooled_shape = np.empty(shape_of(incoming), np.float32), shape_of(outgoing)
        return True

    def do_transform(self, incoming, outgoing):
        if (size := incoming.get_size()) != self.scores.nbytes:
            return self.fail(f"a buffer has {size} bytes; its caps need {self.scores.nbytes}")
        try:
            with incoming.map(Gst.MapFlags.READ) as source, outgoing.map(Gst.MapFlags.WRITE) as target:
                self.pool(source.data, target.data)
        except CamloomError as error:
            return self.fail(str(error))
        return Gst.FlowReturn.OK

    def pool(self, source, target):
        logits = np.ndarray(self.scores.shape, np.float32, source)
        pooled = np.ndarray(self.pooled_shape, np.float32, target)
        # Your arithmetic goes here. This is a sigmoid, into an array that is kept from buffer to buffer.
        scores = np.tanh(np.multiply(logits, 0.5, out=self.scores), out=self.scores)
        scores += 1
        scores *= 0.5
        ops.max_pool2d(scores, self.kernel, self.stride, self.padding, out=pooled)

    def fail(self, text):
        domain, code = Gst.StreamError.quark(), Gst.StreamError.FAILED
        self.message_full(Gst.MessageType.ERROR, domain, code, text, None, __file__, "", 0)
        return Gst.FlowReturn.ERROR


__gstelementfactory__ = ("heatmappool", Gst.Rank.NONE, HeatmapPool)
