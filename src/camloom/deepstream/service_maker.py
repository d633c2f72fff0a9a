"""Reading tensors and attaching objects through pyservicemaker.

Its iterators hand out one object again and again, which they move along. So no frame or object is kept beyond its
turn, and the frames are walked a second time to attach.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from camloom.deepstream import binding, dlpack
from camloom.deepstream.binding import Binding, Inferred, TensorLayout, Wanted, crop_area
from camloom.errors import ArgumentError, DeviceError, one_line

if TYPE_CHECKING:
    from camloom.deepstream.binding import Row


class ServiceMaker(Binding):
    """A buffer is its batch's metadata."""

    def __init__(self, wanted: Wanted) -> None:
        super().__init__(wanted)
        try:
            import pyservicemaker
            from pyservicemaker import osd
        except ImportError as error:
            raise DeviceError(
                f"pyservicemaker cannot be imported ({one_line(error)}); install the wheel that comes with DeepStream"
            ) from None
        if wanted.input_size is None:
            raise ArgumentError(
                "pyservicemaker does not tell the network's size; "
                "set infer-dims in the config, or pass input_size=(height, width)"
            )
        self._module, self._input_size, self._serif = pyservicemaker, wanted.input_size, osd.FontFamily.Serif
        self._red, self._white, self._black = (osd.Color(*x) for x in (binding.RED, binding.WHITE, binding.BLACK))

    def probe(self, name: str, handle: Callable[[Binding, Any], None]) -> Any:
        def handle_metadata(_: Any, batch: Any) -> None:
            handle(self, batch)

        operator = type("Operator", (self._module.BatchMetadataOperator,), {"handle_metadata": handle_metadata})
        return self._module.Probe(name, operator())

    def read(self, buffer: Any) -> Inferred | None:
        inferred = None
        for index, frame in enumerate(buffer.frame_items):
            for picture in self._pictures(frame):
                if (meta := self._ours(user.as_tensor_output() for user in picture.tensor_items)) is None:
                    continue
                layers = meta.get_layers()  # in a hash table's order
                outputs, gpus, addresses = zip(*(dlpack.describe(x, layers[x]) for x in sorted(layers)), strict=True)
                layout = TensorLayout(outputs, gpus[0], self._input_size)
                inferred = inferred or Inferred(layout)
                if layout != inferred.layout:
                    raise self._shared_id()
                inferred.addresses.append(list(addresses))
                inferred.targets.append(index)
                if self.wanted.on_crops:
                    inferred.areas.append(crop_area(picture.rect_params))
                else:
                    muxed = frame.pipeline_height, frame.pipeline_width
                    inferred.areas.append(self._frame_area(muxed, (frame.source_height, frame.source_width)))
        return inferred

    def _pictures(self, frame: Any) -> Iterator[Any]:
        return frame.object_items if self.wanted.on_crops else iter([frame])

    def attach(self, buffer: Any, targets: list[Any], objects: list[list[Row]]) -> None:
        by_frame: dict[int, list[Row]] = {}
        for index, rows in zip(targets, objects, strict=True):
            by_frame.setdefault(index, []).extend(rows)
        for index, frame in enumerate(buffer.frame_items):
            for row in by_frame.get(index, ()):
                meta = buffer.acquire_object_meta()
                try:
                    self._fill(meta, row)
                finally:
                    frame.append(meta)  # last, since there is no lock to hide it behind

    def _fill(self, meta: Any, row: Row) -> None:
        rect = meta.rect_params
        rect.left, rect.top, rect.width, rect.height, meta.confidence, meta.class_id, meta.label = row
        meta.unique_component_id, meta.object_id = self.wanted.unique_id, binding.UNTRACKED
        if self.wanted.osd:
            rect.border_width, rect.border_color, rect.has_bg_color = binding.BORDER, self._red, 0
            text = meta.text_params
            text.display_text, text.set_bg_clr, text.text_bg_clr = row[6], 1, self._black
            text.x_offset, text.y_offset = int(row[0]), max(int(row[1]) - binding.TEXT_RISE, 0)
            font = text.font_params
            font.name, font.size, font.color = self._serif, binding.FONT_SIZE, self._white
