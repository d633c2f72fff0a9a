"""Figures drawn once, then scaled and moved by fractions of a pixel for each frame."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from random import Random

from PIL import Image, ImageFilter

from camloom.demo.canvas import Canvas
from camloom.demo.figures import draw_bus, draw_car, draw_person
from camloom.demo.street import Point, Street, WorldPoint
from camloom.demo.traffic import BUS, CAR, PERSON, Actor

Box = tuple[float, float, float, float]

_POSES = 12
_TWO_STEPS_M = 1.45
# Half the length, half the width and the height of a block: one that holds the figure, and one that casts its shadow.
_BOUNDS_M = {PERSON: (0.7, 0.7, 2.2), CAR: (2.2, 1.0, 1.8), BUS: (4.55, 1.3, 3.0)}
_SHADOW_M = {PERSON: (0.2, 0.16, 1.6), CAR: (2.05, 0.95, 1.0), BUS: (4.5, 1.25, 2.4)}
# A clear border, in sprite pixels, so that snapping to whole frame pixels never cuts into the figure.
_MARGIN = 3


@dataclass(frozen=True)
class Sprite:
    """An image, where in it the figure meets the ground, and its pixels per metre there."""

    image: Image.Image
    anchor: Point
    px_per_m: float


@dataclass(frozen=True)
class Placed:
    """A sprite in a frame: its top left corner, and frame pixels per sprite pixel."""

    image: Image.Image
    left: float
    top: float
    scale: float

    @classmethod
    def at(cls, sprite: Sprite, ground: Point, px_per_m: float) -> "Placed":
        scale = px_per_m / sprite.px_per_m
        return cls(sprite.image, ground[0] - sprite.anchor[0] * scale, ground[1] - sprite.anchor[1] * scale, scale)

    def resample(self) -> tuple[Image.Image, tuple[int, int]]:
        """The sprite on the frame's pixel grid, and where to paste it."""
        width, height = self.image.size
        x1, y1 = math.ceil(self.left), math.ceil(self.top)
        x2, y2 = math.floor(self.left + width * self.scale), math.floor(self.top + height * self.scale)
        source = self._in_sprite((x1, y1, x2, y2))
        return self.image.resize((x2 - x1, y2 - y1), Image.Resampling.BILINEAR, source), (x1, y1)

    def box_within(self, width: int, height: int) -> Box | None:
        """The tight box of the part that lies inside a frame, or None if no part does."""
        x1, y1, x2, y2 = (round(edge) for edge in self._in_sprite((0, 0, width, height)))
        inner = self.image.crop((x1, y1, x2, y2)).getbbox() if x1 < x2 and y1 < y2 else None
        if inner is None:
            return None
        left, right = (min(max(self.left + (x1 + x) * self.scale, 0.0), float(width)) for x in inner[0::2])
        top, bottom = (min(max(self.top + (y1 + y) * self.scale, 0.0), float(height)) for y in inner[1::2])
        return left, top, right, bottom

    def _in_sprite(self, box: Box) -> Box:
        width, height = self.image.size
        return (
            max((box[0] - self.left) / self.scale, 0),
            max((box[1] - self.top) / self.scale, 0),
            min((box[2] - self.left) / self.scale, width),
            min((box[3] - self.top) / self.scale, height),
        )


class Sprites:
    """One street's sprites, for frames `zoom` times as large as a picture 360 pixels high. The caches are bounded."""

    def __init__(self, street: Street, zoom: float) -> None:
        self._street = street
        # Resampling is most of a frame's cost. Bodies need some spare detail to stay sharp; shadows are soft anyway.
        self._body_zoom = max(zoom, min(1.4 * zoom, 1.4))
        self._shadow_zoom = 0.6 * zoom
        self._bodies = lru_cache(maxsize=24 * _POSES)(self._draw_body)
        self._shadows = lru_cache(maxsize=32)(self._draw_shadow)

    def body(self, actor: Actor) -> Sprite:
        """A premultiplied RGBa sprite."""
        pose = math.floor(actor.walked_m / _TWO_STEPS_M * _POSES) % _POSES
        return self._bodies(actor.track_id, actor.class_id, self._row(actor), actor.heading, pose)

    def shadow(self, actor: Actor) -> Sprite:
        """A sprite of one band: the shadow's opacity."""
        return self._shadows(actor.class_id, self._row(actor))

    def _row(self, actor: Actor) -> float:
        """A vehicle is drawn in its own lane, to lie along it. People look alike anywhere."""
        return self._street.road_m / 2 if actor.class_id == PERSON else actor.y

    def _draw_body(self, track_id: int, class_id: int, y: float, heading: tuple[int, int], pose: int) -> Sprite:
        rng = Random(f"look {self._street.seed} {track_id}")
        canvas = self._canvas("RGBA", _corners(_BOUNDS_M[class_id], y), self._body_zoom)
        if class_id == PERSON:
            draw_person(canvas, rng, y, heading, pose / _POSES)
        else:
            (draw_car if class_id == CAR else draw_bus)(canvas, rng, y, heading[0])
        return self._sprite(canvas, canvas.image.convert("RGBa"), y)

    def _draw_shadow(self, class_id: int, y: float) -> Sprite:
        street = self._street
        length, width, height = _SHADOW_M[class_id]
        corners = [street.shadow_of(*corner) for corner in _corners(_SHADOW_M[class_id], y)]
        canvas = self._canvas("L", corners, self._shadow_zoom)
        for level in range(25):
            x, row, _ = street.shadow_of(0, y, height * level / 24)
            canvas.floor((x - length, x + length), (row - width, row + width), round(255 * street.light.shadow_opacity))
        return self._sprite(canvas, canvas.image.filter(ImageFilter.BoxBlur(min(canvas.zoom, 2))), y)

    def _canvas(self, mode: str, corners: list[WorldPoint], sprite_zoom: float) -> Canvas:
        """A clear canvas around some points, at twice the sprite's size."""
        zoom, margin = 2 * sprite_zoom, 2 * _MARGIN
        us, vs = zip(*(self._street.project(*corner) for corner in corners), strict=True)
        width, height = (2 * math.ceil((max(axis) - min(axis)) * zoom / 2 + margin) for axis in (us, vs))
        centre = (margin - min(us) * zoom, margin - min(vs) * zoom)
        return Canvas(self._street, Image.new(mode, (width, height)), zoom, centre)

    def _sprite(self, canvas: Canvas, image: Image.Image, y: float) -> Sprite:
        image = image.reduce(2)
        left, top, right, bottom = image.getbbox() or (0, 0, *image.size)
        image = image.crop((left - _MARGIN, top - _MARGIN, right + _MARGIN, bottom + _MARGIN))
        u, v = canvas.pixel((0, y, 0))
        anchor = (u / 2 - left + _MARGIN, v / 2 - top + _MARGIN)
        return Sprite(image, anchor, self._street.px_per_m(0, y) * canvas.zoom / 2)


def _corners(block_m: tuple[float, float, float], y: float) -> list[WorldPoint]:
    length, width, height = block_m
    return list(product((-length, length), (y - width, y + width), (0.0, height)))
