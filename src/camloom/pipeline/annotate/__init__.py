"""Results drawn on a picture."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from camloom.ops.letterbox.geometry import Placement
from camloom.pipeline.annotate.text import Colour, tag
from camloom.pipeline.results import NONSENSE, Detection, Frame, rle
from camloom.video.source import Region, Source

_INK, _PAPER = (15, 18, 24), (245, 245, 245)
_ZONE, _LINE = (70, 220, 255), (255, 120, 220)
_MAX_DEPTH, _MAX_ATTRIBUTES = 8, 6
_MASK_OPACITY = 110  # of 255
_VISIBLE = 0.5  # a keypoint with a lower score is hidden, and its place a guess
# Between COCO's 17 points: the face, the trunk, the arms and the legs.
_LIMBS = (
    *((1, 2), (0, 1), (0, 2), (1, 3), (2, 4), (3, 5), (4, 6)),
    *((5, 6), (5, 11), (6, 12), (11, 12)),
    *((5, 7), (7, 9), (6, 8), (8, 10)),
    *((11, 13), (13, 15), (12, 14), (14, 16)),
)


def annotate(
    rgb: Any,
    placement: Placement,
    frame: Frame,
    *,
    name: bool = True,
    labels: bool = True,
    source: Source | None = None,
    font: str | None = None,
) -> Image.Image:
    """`source` brings the camera's zones and lines. `font` is a file that goes before the machine's own."""
    canvas = _Canvas(Image.fromarray(rgb), placement, frame, font)
    regions = [(x, _ZONE) for x in source.zones] + [(x, _LINE) for x in source.lines] if source else []
    for region, colour in regions:
        canvas.outline(region, colour)
    canvas.objects(frame.objects, labels)
    for region, colour in regions if labels else ():
        with suppress(*NONSENSE):
            canvas.counts(region, colour)
    if name:
        canvas.image.paste(tag([frame.camera], canvas.size + 3, _PAPER, _INK, font), (0, 0))
    return canvas.image


class _Canvas:
    def __init__(self, image: Image.Image, placement: Placement, frame: Frame, font: str | None) -> None:
        self.image, self._placement, self._frame, self._font = image, placement, frame, font
        self.size = max(10, min(image.height // 30, 12 + image.height // 90))
        self._draw, self._stroke = ImageDraw.Draw(image, "RGBA"), max(1, self.size // 6)

    def _point(self, x: float, y: float) -> tuple[int, int]:
        """In the picture, and never so far outside it that drawing takes long."""
        place, frame, far = self._placement, self._frame, 16 * max(self.image.size)
        left, top = place.left + x * place.width / frame.width, place.top + y * place.height / frame.height
        return min(max(round(left), -far), far), min(max(round(top), -far), far)

    def _points(self, region: Region) -> list[tuple[int, int]]:
        return [self._point(x, y) for x, y in region.pixels(self._frame.width, self._frame.height)]

    def _tag(self, words: Sequence[object], ink: Colour, paper: Colour, smaller: int = 0) -> Image.Image:
        return tag(words, self.size - smaller, ink, paper, self._font)

    def _paste(self, piece: Image.Image, x: int, y: int) -> None:
        right, bottom = self.image.width - piece.width, self.image.height - piece.height
        self.image.paste(piece, (max(min(x, right), 0), max(min(y, bottom), 0)))

    def outline(self, region: Region, colour: Colour) -> None:
        points = self._points(region)
        if colour == _ZONE:
            self._draw.polygon(points, (*colour, 36))
            points.append(points[0])
        else:
            self._arrow(points[len(points) // 2 - 1], points[len(points) // 2], colour)
        self._draw.line(points, colour, self._stroke, "curve")

    def _arrow(self, start: tuple[int, int], end: tuple[int, int], colour: Colour) -> None:
        """Points the way that counts as "in": to the right of one who walks along the line."""
        angle = math.atan2(end[1] - start[1], end[0] - start[0])
        along, down = 0.6 * self.size * math.cos(angle), 0.6 * self.size * math.sin(angle)
        x, y = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        self._draw.polygon([(x - along, y - down), (x + along, y + down), (x - 1.5 * down, y + 1.5 * along)], colour)

    def counts(self, region: Region, colour: Colour) -> None:
        counts = (self._frame.counts or {}).get(region.name, {})
        piece = self._tag([region.name, *(word for pair in counts.items() for word in pair)], colour, _INK)
        x, y = min(self._points(region), key=sum)  # the top left corner
        self._paste(piece, x, max(y - piece.height, 2 * self.size))  # clear of the camera's name

    def objects(self, objects: Sequence[Detection], labels: bool, parent: Colour | None = None, depth: int = 0) -> None:
        for found in reversed(objects):  # masks go under every outline and tag
            with suppress(*NONSENSE):
                if found.mask is not None:
                    self._mask(found.mask, parent or _colour_of(found))
        for found in reversed(objects):  # the best ends up on top
            with suppress(*NONSENSE):
                x1, y1, x2, y2 = found.box
                (x1, y1), (x2, y2) = self._point(min(x1, x2), min(y1, y2)), self._point(max(x1, x2), max(y1, y2))
                colour, stroke = parent or _colour_of(found), max(self._stroke - bool(depth), 1)
                if len(corners := list(self._shown(found.corners).values())) == 4:
                    self._draw.line([*corners, *corners[:2]], colour, stroke, "curve")
                    x1, y1 = min(corners, key=lambda corner: corner[::-1])  # the tag sits on the highest
                else:
                    self._draw.rectangle((x1, y1, x2, y2), outline=colour, width=stroke)
                if found.keypoints is not None:
                    with suppress(*NONSENSE):
                        self._skeleton(found, colour, max(min(self._stroke + 1, (x2 - x1) // 16), 1))
                if labels:
                    self._describe(found, colour, x1, y1, x2, y2)
                if found.children and depth < _MAX_DEPTH:
                    self.objects(found.children, labels, colour, depth + 1)

    def _shown(self, points: Any, scores: Any = None) -> dict[int, tuple[int, int]]:
        """Those that can be drawn, by their numbers."""
        shown = {}
        for index, point in enumerate(() if points is None else points):
            with suppress(LookupError, *NONSENSE):
                if scores is None or scores[index] >= _VISIBLE:
                    shown[index] = self._point(*point[:2])
        return shown

    def _skeleton(self, found: Any, colour: Colour, radius: int) -> None:
        points = self._shown(found.keypoints, found.keypoint_scores)
        for start, end in _LIMBS if len(found.keypoints) == 17 else ():
            if start in points and end in points:
                self._draw.line([points[start], points[end]], colour, min(self._stroke, radius))
        for x, y in points.values():
            self._draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)

    def _mask(self, mask: Any, colour: Colour) -> None:
        left, columns = rle.decode_columns(mask, self._frame.height, self._frame.width)
        if len(rows := np.flatnonzero(columns.any(1))):
            top, bottom = int(rows[0]), int(rows[-1]) + 1
            (x1, y1), (x2, y2) = self._point(left, top), self._point(left + columns.shape[1], bottom)
            cover = Image.fromarray(columns[top:bottom] * np.uint8(_MASK_OPACITY))
            self.image.paste(colour, (x1, y1), cover.resize((max(x2 - x1, 1), max(y2 - y1, 1)), Image.Resampling.BOX))

    def _describe(self, found: Detection, colour: Colour, x1: int, y1: int, x2: int, y2: int) -> None:
        """What it is, above the box; what was read on it, below."""
        track = [] if found.track_id is None else [f"#{found.track_id}"]
        piece = self._tag([found.label, *track, f"{found.score:.2f}"], _INK, colour)
        if piece.width > x2 - x1:  # a crowd of small objects would vanish under its tags
            piece = self._tag([found.label, *track], _INK, colour, 2)
            if track and piece.width > 2 * (x2 - x1):
                piece = self._tag(track, _INK, colour, 2)
        self._paste(piece, x1, y1 - piece.height)
        lines = [self._tag([found.text], _PAPER, _INK, -2)] if found.text else []
        for key, answer in list((found.attributes or {}).items())[:_MAX_ATTRIBUTES]:
            lines.append(self._tag([f"{key}:", getattr(answer, "label", answer)], colour, _INK, 2))
        y = min(y2 + 1, self.image.height - sum(line.height for line in lines))
        for line in lines:
            self._paste(line, x1, y)
            y += line.height


def _colour_of(found: Detection) -> Colour:
    """Steps of the golden angle keep neighbouring ids far apart in hue."""
    number = found.class_id if found.track_id is None else found.track_id
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.381966 * number) % 1, 0.65, 255)
    return round(red), round(green), round(blue)
