"""`camloominfer`, a GStreamer element. Importing this loads neither GStreamer nor a model's libraries."""

from camloom.errors import CamloomError

__all__ = ["register"]


def register() -> None:
    """Start GStreamer if need be, and make `camloominfer` known to this process. `import gi` works afterwards."""
    from camloom.deepstream.gst.bindings import Gst
    from camloom.deepstream.gst.element import Infer

    if not Gst.Element.register(None, "camloominfer", Gst.Rank.NONE, Infer):
        raise CamloomError("GStreamer refuses the element camloominfer; set GST_DEBUG=3 to see why")
