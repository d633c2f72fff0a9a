"""A decoded frame's pixels, for those who ask."""

import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import nullcontext, suppress
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from camloom.errors import ArgumentError
from camloom.ops.letterbox.batch import Preprocessing, write_pictures
from camloom.ops.letterbox.geometry import Placement
from camloom.ops.letterbox.job import ROW_BYTES
from camloom.ops.letterbox.pictures import Picture, PixelFormat, rows_of
from camloom.runtime import checks
from camloom.runtime.arrays import borrow
from camloom.video.camera import Camera
from camloom.video.covers import pixelate
from camloom.video.frames import DecodedFrame
from camloom.video.ipc.messages import MAX_SIDE
from camloom.video.source import Source


def to_rgb(picture: Picture, gpu: int | None, width: int, height: int, on_host: bool = True) -> tuple[Any, Placement]:
    """A new uint8 [height, width, 3] array with the picture fitted into it. Scaling happens on the picture's device."""
    library = np if gpu is None else import_module("cupy")
    with nullcontext() if gpu is None else library.cuda.Device(gpu):
        image, table = library.empty((1, height, width, 3), np.uint8), library.empty(ROW_BYTES, np.uint8)
        stream = None if gpu is None else library.cuda.get_current_stream()
        (placed,) = write_pictures(
            rows_of([picture]),
            Preprocessing(pad=0),
            borrow("image", image),
            True,
            getattr(stream, "ptr", 0),
            borrow("", table).address,
        )
        if stream:
            stream.synchronize()  # the decoder may reuse the picture as soon as the batch is over
        return (image.get() if stream and on_host else image)[0], Placement(*placed[:6].tolist())


def shown(decoded: DecodedFrame, gpu: int | None, width: int, height: int) -> tuple[Any, Placement]:
    """`to_rgb` for every picture that leaves the process: with what is to be blurred, blurred."""
    rgb, placement = to_rgb(decoded.picture, gpu, width, height)
    if covers := decoded.camera.past and decoded.camera.past.covers:
        area = placement.left, placement.top, placement.width, placement.height
        pixelate(image := Image.fromarray(rgb), covers.at(decoded.time_s), area)
        rgb = np.array(image)
    return rgb, placement


class Snapshot(NamedTuple):
    rgb: Any
    placement: Placement
    frame: Any  # a Frame
    source: Source | None = None


class Pixels:
    """A pipeline's current batch. A frame does not hold its picture, so keeping frames keeps no decoder's memory."""

    def __init__(self, gpu: int | None) -> None:
        self._gpu = gpu
        self._batch: Any = None
        self._wanted: dict[Camera, tuple[int, Future[Snapshot]]] = {}
        self._lock = threading.Lock()

    def warm_up(self) -> None:
        """Else the first picture would hold every camera up while its kernel is compiled."""
        library = np if self._gpu is None else import_module("cupy")
        with nullcontext() if self._gpu is None else library.cuda.Device(self._gpu):
            pixel = borrow("", library.zeros(4, np.uint8))
        to_rgb(Picture([pixel.address] * 3, PixelFormat(1, 1, (0, 0, 0), (0, 0, 0)), pixel), self._gpu, 16, 16)

    def lend(self, batch: Any) -> None:
        self._batch = batch
        _LENDERS.add(self)

    def take_back(self) -> None:
        batch, self._batch = self._batch, None
        if batch is not None:
            batch.decoded.let_go()

    def request(self, camera: Camera, width: int) -> Future[Snapshot]:
        with self._lock:
            if camera not in self._wanted or self._wanted[camera][1].cancelled():
                self._wanted[camera] = width, Future()
            return self._wanted[camera][1]

    def serve(self) -> None:
        """Answer the requests that the current batch can."""
        batch = self._batch
        with self._lock:
            due = (
                [(x, *self._wanted.pop(x)) for x in self._wanted.keys() & batch.decoded.cameras] if self._wanted else []
            )
        for camera, width, future in due:
            if not future.cancelled():
                decoded = batch.decoded[index := batch.decoded.cameras.index(camera)]
                with suppress(InvalidStateError):
                    scaled = shown(decoded, self._gpu, *fitted(decoded, width))
                    future.set_result(Snapshot(*scaled, batch.frame(index), camera.source))

    def forget(self, camera: Camera) -> None:
        with self._lock:
            if wanted := self._wanted.pop(camera, None):
                wanted[1].cancel()

    def close(self) -> None:
        self.take_back()
        _LENDERS.discard(self)
        for camera in list(self._wanted):
            self.forget(camera)


_LENDERS: set[Pixels] = set()


def pixels_of(frame: Any, width: int | None, on_host: bool) -> Any:
    width = None if width is None else checks.integer("width", width, 1, MAX_SIDE)
    for lender in list(_LENDERS):
        batch = lender._batch
        if batch and id(frame) in (ids := list(map(id, batch.made or ()))):
            decoded = batch.decoded[ids.index(id(frame))]
            if lender._batch is batch:  # else another thread has just let go of the memory
                return to_rgb(decoded.picture, lender._gpu, *fitted(decoded, width), on_host)[0]
    raise ArgumentError("the frame's pixels are gone; ask for them in the probe, or the turn of the loop, that gets it")


def fitted(decoded: DecodedFrame, width: int | None) -> tuple[int, int]:
    """Never larger than the frame."""
    full = decoded.picture.format
    width = min(width or full.width, full.width)
    return width, max(round(full.height * width / full.width), 1)
