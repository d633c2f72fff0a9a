"""Text in any script, as small pictures."""

import math
import threading
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby

from PIL import Image, ImageDraw

from camloom.pipeline.annotate import fonts

Colour = tuple[int, int, int]
_MAX_TEXT = 48
_faces = threading.Lock()  # a FreeType face serves one thread at a time


def tag(words: Sequence[object], size: int, ink: Colour, paper: Colour, font: str | None) -> Image.Image:
    """Each word is set by itself: a number then keeps its place beside right-to-left text, and words are reused."""
    masks = [_mask(str(word)[:_MAX_TEXT], size, font) for word in words]
    gap = max(size // 4, 3)
    image = Image.new("RGB", (sum(mask.width + gap for mask in masks) + gap, _height(size)), paper)
    left = gap
    for mask in masks:
        image.paste(ink, (left, 0), mask)
        left += mask.width + gap
    return image


def _height(size: int) -> int:
    return round(1.3 * size) + 1


@lru_cache(maxsize=1024)
def _mask(text: str, size: int, font: str | None) -> Image.Image:
    text = "".join(" " if unicodedata.category(char) in ("Cc", "Cs", "Zl", "Zp") else char for char in text)
    with _faces:
        fonts.check_shaping(text)
        parts = [(run, fonts.load(path, size)) for run, path in runs(unicodedata.normalize("NFC", text), font)]
        widths = [face.getlength(run) for run, face in parts]
        mask = Image.new("L", (max(math.ceil(sum(widths)), 1), _height(size)))
        draw, left = ImageDraw.Draw(mask), 0.0
        for (run, face), width in zip(parts, widths, strict=True):
            draw.text((left, size), run, 255, face, anchor="ls")
            left += width
    return mask


def runs(text: str, chosen: str | None) -> list[tuple[str, str]]:
    """The text from left to right, in as few pieces as it takes, each with a font that has all of it."""
    wanted = [chosen if chosen and fonts.has(chosen, char) else fonts.find(char) for char in text]
    for font in dict.fromkeys([chosen] if chosen else wanted):
        if font is not None and all(fonts.has(font, char) for char in text):
            return [(text, font)]
    pieces: list[tuple[str, str]] = []
    for char, font in zip(text, wanted, strict=True):
        # Marks and punctuation stay with the letter before them, and so do the letters of its script.
        stays = unicodedata.category(char)[0] not in "LN" or font not in (chosen, fonts.BUILT_IN)
        if pieces and (font == pieces[-1][1] or (stays and fonts.has(pieces[-1][1], char))):
            pieces[-1] = pieces[-1][0] + char, pieces[-1][1]
        else:
            pieces.append((char, font or fonts.BUILT_IN))
    if not _is_leftwards(text):
        return pieces
    groups = [(leftwards, list(group)) for leftwards, group in groupby(pieces, lambda piece: _is_leftwards(piece[0]))]
    return [piece for leftwards, group in groups[::-1] for piece in (group[::-1] if leftwards else group)]


def _is_leftwards(text: str) -> bool:
    """By its first letter."""
    return next((kind for kind in map(unicodedata.bidirectional, text) if kind in ("L", "R", "AL")), "L") != "L"
