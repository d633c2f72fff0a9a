"""One picture of the frames in which the model did worst."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from PIL import Image, ImageDraw

from camloom.diagnose.evaluation.metrics import Mistakes, ScoredFrame
from camloom.diagnose.frames import rgb_frames
from camloom.files import saving
from camloom.pipeline.annotate.text import Colour, tag
from camloom.video.source import Source
from camloom.video.sources import printable

_SHOWN, _ACROSS, _WIDTH, _HEIGHT, _CAPTION = 6, 3, 640, 480, 24
_MISSED, _FALSE, _FOUND, _PAPER = (255, 64, 64), (255, 200, 0), (64, 220, 96), (24, 24, 24)


def worst(frames: list[ScoredFrame], mistakes: dict[int, Mistakes], is_sequence: bool) -> list[int]:
    """Places in `frames`. Those of a sequence lie apart, or they would all show the same moment."""
    gap = len(frames) // (4 * _SHOWN) if is_sequence else 0
    ranked = sorted(mistakes, key=lambda index: (-sum(map(len, mistakes[index])), index))
    chosen: list[int] = []
    for index in ranked:
        if len(chosen) < _SHOWN and any(mistakes[index]) and all(abs(index - other) > gap for other in chosen):
            chosen.append(index)
    return chosen or ranked[:1]


def draw(path: Path, source: Source, shown: list[tuple[ScoredFrame, Mistakes]], score: float, font: str | None) -> None:
    rows, across = -(-len(shown) // _ACROSS), min(len(shown), _ACROSS)
    sheet = Image.new("RGB", (across * _WIDTH, rows * (_HEIGHT + _CAPTION) + _CAPTION), _PAPER)
    places = {frame.position: place for place, (frame, _) in enumerate(shown)}
    for position, name, rgb in _pictures(source, sorted(places)):
        frame, mistakes = shown[places[position]]
        row, column = divmod(places[position], _ACROSS)
        left, top = column * _WIDTH, row * (_HEIGHT + _CAPTION) + _CAPTION
        words = [name, f"{len(mistakes.missed)} missed,", f"{len(mistakes.false)} false"]
        sheet.paste(tag(words, 15, (255, 255, 255), _PAPER, font), (left, top + 2))
        sheet.paste(_tile(rgb, frame, mistakes, score, font), (left, top + _CAPTION))
    left = 0
    for word, colour in (("missed", _MISSED), ("false", _FALSE), ("right", _FOUND)):
        sheet.paste(key := tag([word], 15, _PAPER, colour, font), (left, 2))
        left += key.width + 6
    with saving(path, "the picture of the misses") as partial:
        sheet.save(partial, quality=90)


def _pictures(source: Source, positions: list[int]) -> Iterator[tuple[int, str, Any]]:
    """They are decoded again, so that the run need keep no pixels."""
    if source.kind == "video":
        frames = enumerate(islice(rgb_frames(source), positions[-1] + 1))
        yield from ((position, f"frame {position + 1}:", rgb) for position, rgb in frames if position in positions)
        return
    for position in positions:
        location = source.locations[position]
        name = printable(location.rpartition(b"/")[2].decode(errors="replace"))
        yield from ((position, f"{name}:", rgb) for rgb in rgb_frames(replace(source, locations=(location,))))


def _tile(rgb: Any, frame: ScoredFrame, mistakes: Mistakes, score: float, font: str | None) -> Image.Image:
    scale = min((_WIDTH - 4) / rgb.shape[1], _HEIGHT / rgb.shape[0])
    tile = Image.fromarray(rgb).resize((max(round(rgb.shape[1] * scale), 1), max(round(rgb.shape[0] * scale), 1)))

    def outline(box_xywh: Sequence[float], colour: Colour, *words: str) -> None:
        x, y, width, height = (min(max(value * scale, -1e4), 1e4) for value in box_xywh)
        ImageDraw.Draw(tile).rectangle((x, y, x + width, y + height), outline=colour, width=2 if words else 1)
        if words:
            label = tag(words, 11, _PAPER, colour, font)
            tile.paste(label, (max(round(x), 0), max(round(y) - label.height, 0)))

    for place in set((frame.scores >= score).nonzero()[0].tolist()).difference(mistakes.false):
        outline(frame.boxes_xywh[place], _FOUND)
    for place in mistakes.false:
        outline(frame.boxes_xywh[place], _FALSE, frame.labels[place], f"{frame.scores[place]:.2f}")
    for place in mistakes.missed:
        outline(frame.truth[place].box_xywh, _MISSED, frame.truth[place].label)
    return tile
