"""A fixed camera over a street: its pictures and their ground truth."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from camloom.demo.backdrop import draw_backdrop
from camloom.demo.sprites import Box, Placed, Sprites
from camloom.demo.street import Street
from camloom.demo.traffic import BUS, CAR, PERSON, Actor, actors_at
from camloom.errors import ArgumentError

_SHADOW = (6, 8, 24)
# How far a figure and its shadow can extend from where it stands.
_EXTENT_M = {PERSON: 2.5, CAR: 4.0, BUS: 8.0}


@dataclass(frozen=True)
class Truth:
    """One object in one frame.

    `box` is x1, y1, x2, y2 in pixels, clipped to the frame; it includes hidden parts, but not the shadow.
    `visible` is the fraction of the object that is neither hidden by another nor outside the frame.
    """

    class_id: int
    box: Box
    track_id: int
    visible: float


class Scene:
    """An endless street with people, cars and buses. The seed decides everything, and frames come in any order.

    Every size and frame rate shows the same events. Shapes other than 16:9 are cut from the middle of that view.
    """

    def __init__(self, seed: int, width: int = 640, height: int = 360, fps: float = 30) -> None:
        if not (160 <= width <= 1920 and 90 <= height <= 1080) or width % 2 or height % 2:
            raise ArgumentError(f"scene: the size is {width}x{height}; use even numbers from 160x90 to 1920x1080")
        if not 0 < fps <= 1000:
            raise ArgumentError(f"scene: fps is {fps}; use a rate above 0 and up to 1000")
        self.seed, self.width, self.height, self.fps = seed, width, height, fps
        self._street = Street.from_seed(seed)
        self._zoom = max(width / 640, height / 360)
        self._sprites = Sprites(self._street, self._zoom)

    def __repr__(self) -> str:
        return f"Scene(seed={self.seed}, width={self.width}, height={self.height}, fps={self.fps})"

    def render(self, frame: int) -> NDArray[np.uint8]:
        """The picture as [height, width, 3] RGB, in a new array that the caller owns."""
        picture = self._backdrop.copy()
        figures = list(self._figures(frame))
        for _, _, shadow in figures:
            opacity, corner = shadow.resample()
            picture.paste(_SHADOW, corner, opacity)
        for _, body, _ in figures:
            image, corner = body.resample()
            picture.paste(image, corner, image)
        return np.array(picture)

    def truth(self, frame: int) -> list[Truth]:
        """Every object with some part inside the frame, hidden ones too, nearest first.

        A walker at the very edge can be absent for a moment, while a hand or foot swings out of the frame.
        """
        uncovered = np.ones((self.height, self.width), np.float32)
        objects = []
        for actor, body, _ in reversed(list(self._figures(frame))):
            box = body.box_within(self.width, self.height)
            if box is None:
                continue
            image, (left, top) = body.resample()
            alpha = np.asarray(image.getchannel(3), np.float32) / 255
            behind = uncovered[max(top, 0) : max(top + image.height, 0), max(left, 0) : max(left + image.width, 0)]
            inside = alpha[max(-top, 0) :, max(-left, 0) :][: behind.shape[0], : behind.shape[1]]
            visible = float((inside * behind).sum() / alpha.sum())
            behind *= 1 - inside
            objects.append(Truth(actor.class_id, box, actor.track_id, round(visible, 4)))
        return objects

    @cached_property
    def _backdrop(self) -> Image.Image:
        return draw_backdrop(self._street, self.width, self.height, self._zoom)

    def _figures(self, frame: int) -> Iterator[tuple[Actor, Placed, Placed]]:
        """Each actor in or near the frame with its body and its shadow, farthest first."""
        if frame < 0:
            raise ArgumentError(f"scene: frame is {frame}; frames are numbered from 0")
        for actor in actors_at(self._street, frame / self.fps):
            u, v = self._street.project(actor.x, actor.y)
            px_per_m = self._street.px_per_m(actor.x, actor.y) * self._zoom
            if abs(u) * self._zoom < self.width / 2 + _EXTENT_M[actor.class_id] * px_per_m:
                ground = (self.width / 2 + u * self._zoom, self.height / 2 + v * self._zoom)
                body, shadow = self._sprites.body(actor), self._sprites.shadow(actor)
                yield actor, Placed.at(body, ground, px_per_m), Placed.at(shadow, ground, px_per_m)
