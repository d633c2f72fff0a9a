"""A head's own arithmetic, on any device. It keeps to what NumPy, PyTorch and CuPy all write alike."""

import sys
from typing import Any

from camloom.ops import Detections, decode_yolo
from camloom.runtime.arrays import Place, borrow
from camloom.runtime.transport import deliver


class Arrays:
    """The outputs' library, on their device and stream."""

    def __init__(self, first: Any, stream: int | None) -> None:
        self.place, self.stream = Place(borrow("output", first), stream), stream
        self.xp = sys.modules[self.place.library]

    def of(self, array: Any, dtype: str = "float32") -> Any:
        return self.place.convert(borrow("output", array), dtype).native

    def range(self, count: int) -> Any:
        where = {"device": self.place.gpu} if self.place.library == "torch" and self.place.gpu is not None else {}
        return self.xp.arange(count, **where)

    def rows(self, array: Any, indices: Any) -> Any:
        """A new float32 [B,K,...] from [B,N,...]. An unused slot's -1 picks the last row, which nothing reads."""
        return self.of(array[self.range(len(array))[:, None], self.of(indices, "int64")])

    def objects(self, corners: Any, scores: Any, classes: Any, **limits: Any) -> Detections:
        """The best of [B,N,4] and two of [B,N], by `decode_yolo`."""
        rows = self.xp.concatenate([self.of(corners), self.of(scores)[..., None], self.of(classes)[..., None]], 2)
        return decode_yolo(rows, "deepstream-yolo", **limits, stream=self.stream)

    def constant(self, array: Any, copies: dict[Any, Any]) -> Any:
        """A NumPy array on this device. The first call copies it, so that no CUDA graph has to."""
        key = self.place.library, self.place.gpu
        if key not in copies:
            copies[key] = deliver(borrow("constant", array), *key)
        return copies[key]


def to_pixels(coordinates: Any, input_size: tuple[int, int]) -> None:
    """From fractions of the input, in place. Along the last axis, x and y take turns."""
    for axis, side in enumerate(reversed(input_size)):
        along = coordinates[..., axis::2]
        along *= side
