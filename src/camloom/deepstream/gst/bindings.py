"""GStreamer's Python bindings, started. A venv that has none borrows the system's."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from camloom.errors import CamloomError, one_line

_VERSION = "{}.{}".format(*sys.version_info)
_SYSTEM = ["/usr/lib/python3/dist-packages", *(f"/usr/{x}/python{_VERSION}/site-packages" for x in ("lib64", "lib"))]
_ADVICE = "install python3-gst-1.0, and make the venv from a Python of the system's version"


def _load() -> list[Any]:
    borrowed = [] if find_spec("gi") else _SYSTEM
    sys.path += borrowed  # only for a moment, or the system's other packages would leak into the venv
    try:
        gi = import_module("gi")
        for name in ("Gst", "GstBase", "GstVideo"):
            gi.require_version(name, "1.0")
        gst = import_module("gi.repository.Gst")
        if not hasattr(gst, "init_python"):  # PyGObject from pip comes without them
            raise ImportError("gst-python's overrides are missing")
        gst.init(None)
        return [gst, *(import_module(f"gi.repository.{name}") for name in ("GObject", "GstBase", "GstVideo"))]
    except (ImportError, ValueError) as error:
        raise CamloomError(f"Python {_VERSION} cannot load GStreamer ({one_line(error, 100)}); {_ADVICE}") from None
    finally:
        for folder in borrowed:
            sys.path.remove(folder)


Gst, GObject, GstBase, GstVideo = _load()
