"""Reading tensors and attaching objects through pyds, whose objects are bare references to memory that C owns.

The exported probe has a copy, so this must run on Python 3.8.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from camloom.deepstream import binding
from camloom.deepstream.binding import Binding, Inferred, Output, TensorLayout, Wanted, crop_area
from camloom.errors import CamloomError, DeviceError, ModelError, one_line

if TYPE_CHECKING:
    from camloom.deepstream.binding import Row

# By the values of NvDsInferDataType. pyds has no names for the last two.
_DTYPES = dict(enumerate(map(np.dtype, ("float32", "float16", "int8", "int32", "int64", "uint8"))))
_POINTER_BYTES = ctypes.sizeof(ctypes.c_void_p)
_OLDER_NUMPY = "install 'numpy<2' beside it"


def numpy_problem(pyds: Any) -> str | None:
    """NVIDIA's wheels, of which 1.2 is the last, are built for NumPy 1."""
    version = str(getattr(pyds, "__version__", ""))
    if version.startswith(("1.0.", "1.1.", "1.2.")) and not np.__version__.startswith("1."):
        return f"pyds {version} does not support NumPy {np.__version__}; {_OLDER_NUMPY}"
    return None


class Pyds(Binding):
    """A buffer is the pad and the info that a pad probe is called with."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        try:
            import pyds
        except ImportError as error:
            raise DeviceError(
                f"pyds cannot be imported ({one_line(error)}); install NVIDIA's wheel for your DeepStream"
            ) from None
        if problem := numpy_problem(pyds):
            binding.log.warning("%s", problem)
        self._pyds, self._tensor_type = pyds, pyds.NvDsMetaType.NVDSINFER_TENSOR_OUTPUT_META
        # Assigning one of these copies it, which takes one call and allocates no font name.
        self._red, self._black, self._font = pyds.NvOSD_ColorParams(), pyds.NvOSD_ColorParams(), pyds.NvOSD_FontParams()
        self._red.set(*binding.RED)
        self._black.set(*binding.BLACK)
        self._font.font_color.set(*binding.WHITE)
        self._font.font_name, self._font.font_size = "Serif", binding.FONT_SIZE

    def read(self, buffer: Any) -> Inferred | None:
        pad, info = buffer
        if (batch := self._batch(info)) is None:
            return None
        inferred, counts, muxed = None, [], _size_in_caps(pad)
        for frame, parent, user_metas in self._pictures(batch):
            if (meta := self._ours(self._tensor_metas(user_metas))) is None:
                continue
            layers = [self._pyds.get_nvds_LayerInfo(meta, index) for index in range(meta.num_output_layers)]
            if inferred is None:
                inferred = Inferred(self._layout(meta, layers))
                counts = [math.prod(output.shape) for output in inferred.layout.outputs]
            elif [layer.inferDims.numElements for layer in layers] != counts:
                raise self._shared_id()
            inferred.addresses.append(self._addresses(meta, layers))
            inferred.targets.append((frame, parent))
            if parent is None:
                inferred.areas.append(self._frame_area(muxed, (frame.source_frame_height, frame.source_frame_width)))
            else:
                inferred.areas.append(crop_area(parent.rect_params))
        return inferred

    def _batch(self, info: Any) -> Any:
        buffer = info.get_buffer()
        return None if buffer is None else self._pyds.gst_buffer_get_nvds_batch_meta(hash(buffer))

    def _pictures(self, batch: Any) -> Iterator[tuple[Any, Any, Any]]:
        for frame in map(self._pyds.NvDsFrameMeta.cast, _items(batch.frame_meta_list)):
            if self.wanted.on_crops:
                for parent in map(self._pyds.NvDsObjectMeta.cast, _items(frame.obj_meta_list)):
                    yield frame, parent, parent.obj_user_meta_list
            else:
                yield frame, None, frame.frame_user_meta_list

    def _tensor_metas(self, user_metas: Any) -> Iterator[Any]:
        for user in map(self._pyds.NvDsUserMeta.cast, _items(user_metas)):
            if user.base_meta.meta_type == self._tensor_type:
                yield self._pyds.NvDsInferTensorMeta.cast(user.user_meta_data)

    def _layout(self, meta: Any, layers: list[Any]) -> TensorLayout:
        outputs, network = [], meta.network_info
        for layer in layers:
            if (dtype := _DTYPES.get(code := int(layer.dataType))) is None:
                raise ModelError(
                    f'the output "{layer.layerName}" has data type {code}; export it as float32 or float16'
                )
            dims = layer.inferDims
            shape = tuple(dims.d[: dims.numDims].tolist())
            if math.prod(shape) != dims.numElements:  # reading by that shape would leave the tensor
                raise DeviceError(
                    f'pyds gives the shape {list(shape)} for the {dims.numElements} values of "{layer.layerName}", '
                    f"with NumPy {np.__version__}; {_OLDER_NUMPY}"
                )
            outputs.append(Output(layer.layerName, shape, dtype))
        return TensorLayout(
            tuple(outputs), None if self.wanted.host_copy else meta.gpu_id, (network.height, network.width)
        )

    def _addresses(self, meta: Any, layers: list[Any]) -> list[int]:
        if self.wanted.host_copy:
            return [self._pyds.get_ptr(layer.buffer) for layer in layers]
        # There is a host address in this case too, but nvinfer never writes there.
        table = self._pyds.get_ptr(meta.out_buf_ptrs_dev)
        return [ctypes.c_void_p.from_address(table + i * _POINTER_BYTES).value or 0 for i in range(len(layers))]

    def attach(self, buffer: Any, targets: list[Any], objects: list[list[Row]]) -> None:
        pyds, batch = self._pyds, self._batch(buffer[1])
        for (frame, parent), rows in zip(targets, objects):
            pyds.nvds_acquire_meta_lock(batch)
            try:
                frame.bInferDone = True  # without objects too: it tells the tracker that they are gone
                for row in rows:
                    if (meta := pyds.nvds_acquire_obj_meta_from_pool(batch)) is None:
                        raise CamloomError("DeepStream's pool has no object left; lower max_detections")
                    pyds.nvds_add_obj_meta_to_frame(frame, meta, parent)  # first, so that no failure can lose it
                    self._fill(meta, row)
            finally:
                pyds.nvds_release_meta_lock(batch)

    def _fill(self, meta: Any, row: Row) -> None:
        left, top, width, height, meta.confidence, meta.class_id, label = row
        meta.unique_component_id, meta.object_id = self.wanted.unique_id, binding.UNTRACKED
        meta.obj_label = label + "\0"  # the setter writes no terminator
        rect, kept = meta.rect_params, meta.detector_bbox_info.org_bbox_coords
        rect.left, rect.top, rect.width, rect.height = left, top, width, height
        kept.left, kept.top, kept.width, kept.height = left, top, width, height
        if self.wanted.osd:
            rect.border_width, rect.border_color, rect.has_bg_color = binding.BORDER, self._red, 0
            text = meta.text_params
            text.display_text = label  # the setter frees the old text
            text.x_offset, text.y_offset = int(left), max(int(top) - binding.TEXT_RISE, 0)
            text.font_params, text.set_bg_clr, text.text_bg_clr = self._font, 1, self._black


def _items(node: Any) -> Iterator[Any]:
    while node is not None:
        yield node.data
        node = node.next


def _size_in_caps(pad: Any) -> tuple[int, int]:
    """The muxer's height and width, which pyds leaves out of the frame's meta. 0 if the pad does not say."""
    if (caps := pad.get_current_caps()) is None:
        return 0, 0
    structure = caps.get_structure(0)
    return structure.get_value("height") or 0, structure.get_value("width") or 0
