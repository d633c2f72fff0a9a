"""Boxes and labels drawn on a picture."""

import colorsys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from camloom.ops.letterbox.geometry import Placement
from camloom.pipeline.results import Frame

Colour = tuple[int, int, int]
_INK, _PAPER = (15, 18, 24), (245, 245, 245)
_MAX_TEXT = 48


def annotate(rgb: Any, placement: Placement, frame: Frame, *, name: bool = True, labels: bool = True) -> Image.Image:
    image = Image.fromarray(rgb)
    draw = ImageDraw.Draw(image)
    size = max(10, image.height // 30)
    across, down = placement.width / frame.width, placement.height / frame.height
    for detection in reversed(frame.objects):  # the best ends up on top
        with suppress(ArithmeticError, TypeError, ValueError):  # a probe may have put anything into it
            x1, x2 = sorted(round(placement.left + x * across) for x in detection.box[0::2])
            y1, y2 = sorted(round(placement.top + y * down) for y in detection.box[1::2])
            colour, label = _class_colour(detection.class_id), str(detection.label)[:_MAX_TEXT]
            draw.rectangle((x1, y1, x2, y2), outline=colour, width=max(1, size // 6))
            if labels:
                tag = _tag(f"{label} {detection.score:.2f}", size, _INK, colour)
                if tag.width > x2 - x1:  # a crowd of small objects would vanish under its tags
                    tag = _tag(label, size - 2, _INK, colour)
                image.paste(tag, (min(x1, image.width - tag.width), max(y1 - tag.height, 0)))
    if name:
        image.paste(_tag(frame.camera[:_MAX_TEXT], size + 3, _PAPER, _INK), (0, 0))
    return image


def _class_colour(class_id: int) -> Colour:
    """Steps of the golden angle keep neighbouring ids far apart in hue."""
    red, green, blue = colorsys.hsv_to_rgb((0.14 + 0.381966 * class_id) % 1, 0.65, 255)
    return round(red), round(green), round(blue)


@lru_cache(maxsize=2048)
def _tag(text: str, size: int, ink: Colour, paper: Colour) -> Image.Image:
    font = _font(size)
    tag = Image.new("RGB", (round(font.getlength(text)) + 6, size + 4), paper)
    ImageDraw.Draw(tag).text((3, 0), text, ink, font)
    return tag


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)
