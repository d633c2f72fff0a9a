"""Which of the machine's fonts can draw a character. camloom ships none; Pillow's own covers little but ASCII."""

import logging
import os
import re
import unicodedata
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from PIL import ImageFont, features

from camloom.errors import ArgumentError, one_line

log = logging.getLogger("camloom")
BUILT_IN = ""  # in place of a path
_MAX_FONTS = 512  # that are searched, the plainest first
_SAMPLE_SIZE = 16
_UNASSIGNED = "\U0010fffe"
_STYLED = re.compile(r"bold|italic|oblique|light|thin|black|medium|condensed|narrow|mono|math|display")
_EAST_ASIAN = ("CJK", "HIRAGANA", "KATAKANA", "HANGUL", "BOPOMOFO", "IDEOGRAPHIC", "FULLWIDTH", "HALFWIDTH")
_found: dict[str, None] = {}  # fonts that have been of use, which are asked first
_noticed: set[str] = set()


def check_font(path: str) -> str:
    """The user's font, as an absolute path."""
    file = Path(path).absolute()
    try:
        if not file.is_file():
            raise ArgumentError(f'the font "{path}" does not exist; give the path of a .ttf, .otf or .ttc file')
        ImageFont.FreeTypeFont(file, _SAMPLE_SIZE)
    except OSError as error:
        raise ArgumentError(
            f'the font "{path}" cannot be read: {one_line(error)}; use a .ttf, .otf or .ttc file'
        ) from None
    return str(file)


@lru_cache(maxsize=64)
def load(font: str, size: int) -> Any:
    return ImageFont.FreeTypeFont(font, size) if font else ImageFont.load_default(size)


@lru_cache(maxsize=16384)
def has(font: str, char: str) -> bool:
    """A font draws whatever it lacks as one and the same box, or as nothing."""
    if char.isspace() or unicodedata.category(char) == "Cf":  # joiners and the like, which have no shape
        return True
    try:
        sampler, lacking = _sampler(font)
        return any(drawn := bytes(sampler.getmask(char))) and drawn != lacking
    except (OSError, ValueError):  # damaged, or only bitmaps of other sizes
        return False


@lru_cache(maxsize=32)
def _sampler(font: str) -> tuple[Any, bytes]:
    """With no shaping, which would put a dotted circle under a lone accent."""
    basic = ImageFont.Layout.BASIC  # as Pillow's own font is
    sampler = ImageFont.FreeTypeFont(font, _SAMPLE_SIZE, layout_engine=basic) if font else load(font, _SAMPLE_SIZE)
    return sampler, bytes(sampler.getmask(_UNASSIGNED))


@lru_cache(maxsize=16384)
def find(char: str) -> str | None:
    """Says what to install if no font has it."""
    for font in (BUILT_IN, *_found, *installed()):
        if has(font, char):
            _found[font] = None
            return font
    package = "fonts-noto-cjk" if unicodedata.name(char, "").startswith(_EAST_ASIAN) else "fonts-noto-core"
    _notice(
        package,
        f'no font on this machine has "{char}" (U+{ord(char):04X}), so it is drawn as a box; install one that does '
        f"(apt install {package}), or name a font file with --font",
    )
    return None


def check_shaping(text: str) -> None:
    """Scripts from Hebrew to Khmer join or reorder their letters, which Pillow can do only with FriBiDi."""
    if not features.check_feature("raqm") and re.search("[\u0590-\u109f\u1780-\u17ff]", text):
        _notice(
            "raqm", f'the letters of "{text}" cannot be joined and ordered without FriBiDi; apt install libfribidi0'
        )


def _notice(kind: str, text: str) -> None:
    if kind not in _noticed:
        _noticed.add(kind)
        log.warning("%s", text)


@cache
def installed() -> list[str]:
    home = os.path.expanduser("~")  # noqa: PTH111  (pathlib raises where there is no home)
    shared = (os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share").split(":")
    own = os.environ.get("XDG_DATA_HOME") or f"{home}/.local/share"
    paths = {
        str(Path(folder, name))
        for root in (f"{home}/.fonts", *(f"{data}/fonts" for data in (own, *shared)))
        for folder, _, names in os.walk(root)
        for name in names
        if name.lower().endswith((".ttf", ".otf", ".ttc", ".otc"))
    }
    return sorted(paths, key=_plainness)[:_MAX_FONTS]


def _plainness(path: str) -> tuple[int, bool, int, str]:
    name = Path(path).stem.lower()
    return len(_STYLED.findall(name)), "serif" in name, len(name), path
