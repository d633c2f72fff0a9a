"""A strict stand-in for pyservicemaker, written from the source of its bindings."""

import enum
from types import SimpleNamespace
from typing import ClassVar

from tests.deepstream.stand_in import LABEL_FIELD, Buffer, Struct, Tensors, added, real, require, unsigned

_BOX = ("left", "top", "width", "height")


class FontFamily(enum.Enum):
    Serif = 0


class Color(Struct):
    writable = dict.fromkeys("rgba", real)

    def __init__(self, r, g, b, a):
        self.r, self.g, self.b, self.a = r, g, b, a


class Font(Struct):
    writable: ClassVar = {"name": lambda name: name is FontFamily.Serif, "size": unsigned, "color": Color}


class TextParams(Struct):
    writable: ClassVar = {
        "display_text": lambda text: isinstance(text, str),
        **dict.fromkeys(("x_offset", "y_offset", "set_bg_clr"), unsigned),
        "font_params": Font,
        "text_bg_clr": Color,
    }


class Rect(Struct):
    writable = dict.fromkeys(_BOX, real) | {"border_width": unsigned, "has_bg_color": unsigned, "border_color": Color}


class ObjectMetadata(Struct):
    writable: ClassVar = {
        **dict.fromkeys(("class_id", "object_id", "unique_component_id"), unsigned),
        "confidence": real,
        "label": lambda text: len(text.encode()) < LABEL_FIELD,  # the setter cuts one byte too late
        "rect_params": Rect,
        "text_params": TextParams,
    }


osd = SimpleNamespace(Color=Color, FontFamily=FontFamily)


class Tensor:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, stream=None):
        return self._array.__dlpack__()

    def __dlpack_device__(self):
        return 2, 0  # CUDA, wherever it is


class _Cursor:
    """An iterator hands out one object, which it moves along. At the end it points at nothing."""

    def __getattr__(self, name):
        require(self._at is not None, "an item is used after its iterator has ended")
        return getattr(self._at, name)


def _walk(buffer, items):
    cursor = buffer.lend(_Cursor())
    try:
        for cursor._at in items:
            yield cursor
    finally:
        cursor._at = None


class _Holder:
    def __init__(self, buffer, owner):
        self._buffer, self._owner = buffer, owner

    @property
    def tensor_items(self):
        metas = [_tensor_output(self._buffer, x) for x in self._owner.user_meta if isinstance(x, Tensors)]
        return _walk(self._buffer, [SimpleNamespace(as_tensor_output=lambda meta=meta: meta) for meta in metas])


def _tensor_output(buffer, tensors):
    def get_layers():  # a hash table keeps no order
        return {name: buffer.lend(Tensor(array)) for name, array in reversed(tensors.layers.items())}

    return SimpleNamespace(unique_id=tensors.unique_id, get_layers=get_layers)


class _Object(_Holder):
    @property
    def rect_params(self):
        return Rect(**dict(zip(_BOX, self._owner.box, strict=True)))


class _Frame(_Holder):
    def __init__(self, buffer, frame, muxed):
        super().__init__(buffer, frame)
        self.pipeline_height, self.pipeline_width = muxed or (0, 0)
        self.source_height, self.source_width = frame.source_size

    @property
    def object_items(self):
        return _walk(self._buffer, [_Object(self._buffer, item) for item in self._owner.objects])

    def append(self, meta):
        self._buffer.attach(meta)
        self._owner.added.append(added(meta, meta.label, None))


class BatchMetadata:
    def __init__(self, buffer, muxed):
        self._buffer, self._muxed = buffer, muxed

    @property
    def frame_items(self):
        return _walk(self._buffer, [_Frame(self._buffer, frame, self._muxed) for frame in self._buffer.frames])

    def acquire_object_meta(self):
        return self._buffer.acquire(ObjectMetadata)


class BatchMetadataOperator:
    pass


class Probe:
    def __init__(self, name, operator):
        require(isinstance(name, str) and isinstance(operator, BatchMetadataOperator), "Probe takes no such arguments")
        self._operator = operator


class Pipeline:
    """As much as the example needs. `wait` plays the batches in `footage`."""

    footage: ClassVar = []

    def __init__(self, name):
        self.elements, self._probes = {}, []

    def add(self, kind, name, properties=None):
        self.elements[name] = kind
        return self

    def link(self, *ends):
        require(all(name in self.elements for name in (ends[0] if isinstance(ends[0], tuple) else ends)), "no element")
        return self

    def attach(self, target, what):
        require(self.elements[target] == "nvinfer", "the probe is not on nvinfer")
        self._probes.append(what)
        return self

    def start(self):
        return self

    def wait(self):
        for frames in self.footage:
            for probe in self._probes:
                push(probe, frames)


def push(probe, frames, muxed=(1080, 1920)):
    """Call a probe for one buffer, and note on the frames what it did to them."""
    buffer = Buffer(frames, 1 << 30)
    probe._operator.handle_metadata(buffer.lend(BatchMetadata(buffer, muxed)))
    buffer.close()
    return frames
