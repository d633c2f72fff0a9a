"""A strict stand-in for pyds 1.2, written from its source. test_stand_in.py holds it to the published stubs."""

import enum
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from tests.deepstream.stand_in import (
    LABEL_FIELD,
    Buffer,
    Struct,
    Tensors,
    added,
    address_of,
    real,
    require,
    signed,
    unsigned,
)

_BOX = dict.fromkeys(("left", "top", "width", "height"), real)
_UNWRITTEN = object()
_buffers = {}
font_names = []  # the setter allocates each, and nothing frees them


class NvDsMetaType(enum.Enum):
    NVDSINFER_TENSOR_OUTPUT_META = 12
    NVDS_USER_META = 7


class NvDsInferDataType(enum.Enum):
    FLOAT, HALF, INT8, INT32 = range(4)


class _Capsule:
    def __init__(self, value):
        self.value = value


class _Castable(Struct):
    @classmethod
    def cast(cls, capsule):
        require(isinstance(getattr(capsule, "value", None), cls), f"something else is cast to {cls.__name__}")
        return capsule.value


def _list(items):
    node = None
    for item in reversed(items):
        node = SimpleNamespace(data=_Capsule(item), next=node)
    return node


class NvOSD_ColorParams(Struct):
    writable = dict.fromkeys(("red", "green", "blue", "alpha"), real)

    def set(self, red, green, blue, alpha):
        self.red, self.green, self.blue, self.alpha = red, green, blue, alpha


class NvOSD_FontParams(Struct):
    writable: ClassVar = {
        "font_name": lambda name: font_names.append(name) is None,
        "font_size": unsigned,
        "font_color": NvOSD_ColorParams,
    }


class NvOSD_TextParams(Struct):
    writable: ClassVar = {
        "display_text": lambda text: isinstance(text, str),
        **dict.fromkeys(("x_offset", "y_offset", "set_bg_clr"), unsigned),
        "font_params": NvOSD_FontParams,
        "text_bg_clr": NvOSD_ColorParams,
    }


class NvOSD_RectParams(Struct):
    writable: ClassVar = {**_BOX, "border_width": unsigned, "has_bg_color": unsigned, "border_color": NvOSD_ColorParams}


class NvBbox_Coords(Struct):
    writable = _BOX


class NvDsComp_BboxInfo(Struct):
    writable: ClassVar = {"org_bbox_coords": NvBbox_Coords}


class NvDsObjectMeta(_Castable):
    readable = ("obj_user_meta_list",)
    writable: ClassVar = {
        "class_id": signed,
        "confidence": real,
        "object_id": unsigned,
        "unique_component_id": signed,
        "obj_label": lambda text: len(text.encode()) <= LABEL_FIELD,  # the setter would write beyond the field
        "rect_params": NvOSD_RectParams,
        "text_params": NvOSD_TextParams,
        "detector_bbox_info": NvDsComp_BboxInfo,
    }


class NvDsFrameMeta(_Castable):
    readable = ("frame_user_meta_list", "obj_meta_list", "source_frame_height", "source_frame_width")
    writable: ClassVar = {"bInferDone": signed}


class NvDsBatchMeta(Struct):
    readable = ("frame_meta_list",)


class NvDsBaseMeta(Struct):
    readable = ("meta_type",)


class NvDsUserMeta(_Castable):
    readable = ("base_meta", "user_meta_data")


class NvDsInferNetworkInfo(Struct):
    readable = ("height", "width")


class NvDsInferDims(Struct):
    readable = ("d", "numDims", "numElements")


class NvDsInferLayerInfo(Struct):
    readable = ("buffer", "dataType", "inferDims", "layerName")


class NvDsInferTensorMeta(_Castable):
    readable = ("gpu_id", "network_info", "num_output_layers", "out_buf_ptrs_dev", "unique_id")


def gst_buffer_get_nvds_batch_meta(buffer):
    require(buffer in _buffers, "this is not the hash of a buffer in flight")
    return _buffers[buffer]


def get_nvds_LayerInfo(meta, index):
    require(0 <= index < meta.num_output_layers, "there is no such layer")
    require(not meta._buffer.locks, "tensors are read under the lock")
    name, array = list(meta._tensors.layers.items())[index]
    code = ["float32", "float16", "int8", "int32", "int64", "uint8", "bool"].index(array.dtype.name)
    # Beyond numDims, `d` holds whatever was there.
    dims = NvDsInferDims(d=np.uint32([*array.shape, *[7] * 8][:8]), numDims=array.ndim, numElements=array.size)
    host = _Capsule(address_of(array) if meta._tensors.host_copy else _UNWRITTEN)
    return NvDsInferLayerInfo(buffer=host, dataType=code, inferDims=dims, layerName=name)


def get_ptr(ptr):
    require(ptr.value is not _UNWRITTEN, "the host's copy is taken, which nvinfer never wrote")
    return ptr.value


def nvds_acquire_meta_lock(batch_meta):
    batch_meta._buffer.locks += 1


def nvds_release_meta_lock(batch_meta):
    require(batch_meta._buffer.locks > 0, "the lock is released and not held")
    batch_meta._buffer.locks -= 1


def nvds_acquire_obj_meta_from_pool(batch_meta):
    require(batch_meta._buffer.locks, "the pool is used without the lock")
    return batch_meta._buffer.acquire(NvDsObjectMeta)


def nvds_add_obj_meta_to_frame(frame_meta, obj_meta, obj_parent):
    buffer, parent = frame_meta._buffer, None if obj_parent is None else obj_parent._object
    require(buffer.locks, "an object is attached without the lock")
    require(parent is None or any(parent is x for x in frame_meta._frame.objects), "the parent is another frame's")
    buffer.attach(obj_meta)
    frame_meta._new.append((obj_meta, parent))


def free_buffer(buffer):
    require(False, "C frees this itself, so it would be freed twice")


def _user_metas(buffer, entries):
    metas = []
    for entry in entries:
        kind, data = NvDsMetaType.NVDS_USER_META, entry
        if isinstance(entry, Tensors):
            table = np.array([address_of(array) for array in entry.layers.values()], np.uintp)
            kind = NvDsMetaType.NVDSINFER_TENSOR_OUTPUT_META
            data = NvDsInferTensorMeta(
                gpu_id=0,
                network_info=NvDsInferNetworkInfo(height=entry.input_size[0], width=entry.input_size[1]),
                num_output_layers=len(table),
                out_buf_ptrs_dev=_Capsule(address_of(table)),
                unique_id=entry.unique_id,
                _tensors=entry,
                _table=table,
                _buffer=buffer,
            )
            buffer.lend(data)
        metas.append(buffer.lend(NvDsUserMeta(base_meta=NvDsBaseMeta(meta_type=kind), user_meta_data=_Capsule(data))))
    return _list(metas)


def _frame_meta(buffer, frame):
    objects = [
        NvDsObjectMeta(
            rect_params=NvOSD_RectParams(**dict(zip(_BOX, item.box))),
            obj_user_meta_list=_user_metas(buffer, item.user_meta),
            _object=item,
        )
        for item in frame.objects
    ]
    return NvDsFrameMeta(
        frame_user_meta_list=_user_metas(buffer, frame.user_meta),
        obj_meta_list=_list(list(map(buffer.lend, objects))),
        source_frame_height=frame.source_size[0],
        source_frame_width=frame.source_size[1],
        _frame=frame,
        _buffer=buffer,
        _new=[],
    )


def _label(meta):
    """The pool's objects are used again, and the field still holds an old, longer label."""
    written = (meta.obj_label or "").encode()
    return (written + b"x" * (LABEL_FIELD - len(written) - 1)).partition(b"\0")[0].decode()


def push(probe, frames, muxed=(1080, 1920), pool_size=1 << 30):
    """Call a pad probe for one buffer, and note on the frames what it did to them."""
    buffer, sizes = Buffer(frames, pool_size), dict(zip(("height", "width"), muxed or ()))
    metas = [buffer.lend(_frame_meta(buffer, frame)) for frame in frames]
    _buffers[hash(buffer)] = buffer.lend(NvDsBatchMeta(frame_meta_list=_list(metas), _buffer=buffer))
    caps = SimpleNamespace(get_structure=lambda index: SimpleNamespace(get_value=sizes.get)) if muxed else None
    try:
        verdict = probe(SimpleNamespace(get_current_caps=lambda: caps), SimpleNamespace(get_buffer=lambda: buffer))
    finally:
        del _buffers[hash(buffer)]
    for frame in frames:
        new, frame.infer_done = metas[0]._new, bool(metas.pop(0).bInferDone)
        frame.added = [added(meta, _label(meta), parent) for meta, parent in new]
    buffer.close()
    assert verdict == 1, "the buffer does not go on"
    return frames
