"""How people, cars and buses look. Each is drawn standing at x = 0 and a given y, and its `rng` dresses it."""

import math
from itertools import pairwise
from random import Random

from camloom.demo.canvas import Canvas
from camloom.demo.street import Colour, Point, WorldPoint
from camloom.demo.traffic import BUS, CAR, LENGTH_M

_PAINTS = (
    (206, 48, 46), (40, 98, 190), (238, 238, 236), (178, 184, 192), (44, 48, 58), (244, 190, 44),
    (40, 140, 110), (232, 120, 44), (112, 176, 218), (128, 42, 70), (34, 58, 112), (216, 204, 176),
)  # fmt: skip
_LIVERIES = ((208, 44, 44), (244, 186, 36), (32, 112, 190), (36, 150, 104), (234, 116, 40))
_SHIRTS = (*_PAINTS, (226, 104, 160), (126, 84, 188), (24, 164, 176))
_TROUSERS = ((38, 50, 86), (36, 36, 42), (62, 92, 140), (104, 78, 56), (74, 78, 84))
_SKINS = ((244, 204, 172), (222, 170, 128), (172, 118, 82), (112, 74, 52))
_HAIR = ((34, 28, 26), (84, 54, 34), (198, 156, 84), (140, 66, 36), (176, 176, 176))
_GLASS = (52, 76, 100)
# Side views from tail to nose, as (forward, up): a saloon, a hatchback and an estate. Points 3 to 6 are the cabin.
_PROFILES = (
    ((-2.15, 0.25), (-2.15, 0.78), (-2.02, 0.95), (-1.5, 0.98), (-0.95, 1.48), (0.4, 1.48), (1.05, 0.98)),
    ((-1.95, 0.25), (-1.98, 0.7), (-1.93, 0.95), (-1.88, 1.0), (-1.4, 1.55), (0.35, 1.55), (1.1, 1.0)),
    ((-2.15, 0.25), (-2.15, 0.8), (-2.13, 1.0), (-2.08, 1.08), (-1.82, 1.72), (0.5, 1.72), (1.1, 1.08)),
)


def draw_person(canvas: Canvas, rng: Random, y: float, heading: tuple[int, int], phase: float) -> None:
    """`phase` runs from 0 to 1 over two steps."""
    shirt, trousers, skin, hair = (rng.choice(colours) for colours in (_SHIRTS, _TROUSERS, _SKINS, _HAIR))
    size, long_hair, bag = rng.uniform(1.02, 1.16), rng.random() < 0.4, rng.random() < 0.3
    swing, lift = math.sin(phase * math.tau), math.cos(phase * math.tau)

    def at(forward: float, side: float, up: float) -> WorldPoint:
        # Side-on figures are turned a little to the camera, which shows both arms and gives them some width.
        across = forward * heading[0] + side * (0.45 if heading[0] else 1.0)
        return across * size, y + (forward * heading[1] - side * abs(heading[0])) * size, up * size

    def arm(side: int, gain: float) -> None:
        elbow, hand = at(-0.14 * swing * side, 0.26 * side, 1.12), at(0.06 - 0.27 * swing * side, 0.27 * side, 0.9)
        canvas.limb([elbow, hand], 0.11, canvas.lit(skin, gain))
        canvas.limb([at(0, 0.21 * side, 1.38), elbow], 0.14, canvas.lit(shirt, gain * 0.86))

    arm(-1, 0.85)
    for side, gain in ((-1, 0.8), (1, 1.0)):
        stride, raised = 0.33 * swing * side, max(0.0, lift * side)
        knee = at(stride * 0.55 + 0.14 * raised, 0.1 * side, 0.5)
        ankle = at(stride - 0.06 * raised, 0.1 * side, 0.1 + 0.12 * raised)
        canvas.limb([at(0, 0.1 * side, 0.9), knee, ankle], 0.18, canvas.lit(trousers, gain))
        canvas.limb([ankle, at(stride + 0.12, 0.1 * side, 0.06 + 0.1 * raised)], 0.13, canvas.lit((30, 28, 30)))
    if bag and heading[0]:
        canvas.limb([at(-0.2, 0, 1.3), at(-0.22, 0, 1.1)], 0.28, canvas.lit(trousers, 1.3))
    for side in (-1, 1):
        canvas.limb([at(0.01, 0.09 * side, 1.33), at(0, 0.07 * side, 0.98)], 0.32, canvas.lit(shirt))
    arm(1, 1.0)
    if long_hair:
        canvas.limb([at(-0.05, 0, 1.64), at(-0.09, 0, 1.47)], 0.26, canvas.lit(hair))
    canvas.ball(at(0, 0, 1.65), 0.16, canvas.lit(hair))
    if heading[1] <= 0:
        canvas.ball(at(0.05, 0, 1.61), 0.125, canvas.lit(skin))


class _Body:
    """Draws a vehicle's parts from side views, given as (forward, up) points."""

    def __init__(self, canvas: Canvas, y: float, direction: int, width_m: float) -> None:
        self.canvas, self.direction = canvas, direction
        self.near, self.far = y - width_m / 2, y + width_m / 2

    def side(self, outline: list[Point], ink: Colour) -> None:
        self.canvas.polygon([(forward * self.direction, self.near, up) for forward, up in outline], ink)

    def panel(self, back: float, front: float, bottom: float, top: float, ink: Colour) -> None:
        self.side([(back, bottom), (front, bottom), (front, top), (back, top)], ink)

    def across(self, start: Point, end: Point, ink: Colour, inset: float = 0.0) -> None:
        """The surface that one edge of the side view sweeps across the vehicle's width."""
        corners = (
            (start, self.near + inset),
            (end, self.near + inset),
            (end, self.far - inset),
            (start, self.far - inset),
        )
        self.canvas.polygon([(forward * self.direction, y, up) for (forward, up), y in corners], ink)

    def shell(self, outline: list[Point], paint: Colour, glazed: tuple[int, ...]) -> None:
        """Roof, ends and the edges numbered in `glazed` as glass; low ones first, since the camera is above."""
        for index, (start, end) in sorted(enumerate(pairwise(outline)), key=lambda edge: edge[1][0][1] + edge[1][1][1]):
            level = abs(end[0] - start[0]) / math.dist(start, end)
            self.across(start, end, self.canvas.lit(paint, 0.72 + 0.36 * level))
            if index in glazed:
                self.across(start, end, self.canvas.lit(_GLASS, 1.55), inset=0.12)
        self.side(outline, self.canvas.lit(paint, 0.88))

    def wheel(self, forward: float, radius: float) -> None:
        hub = (forward * self.direction, self.near, radius)
        for share, colour in ((1.1, (24, 24, 28)), (0.58, (190, 194, 200)), (0.2, (90, 92, 98))):
            self.canvas.ball(hub, radius * share, self.canvas.lit(colour))

    def lamps(self, tail: float, nose: float, up: float) -> None:
        self.panel(tail, tail + 0.22, up, up + 0.18, (232, 44, 40))
        self.panel(nose - 0.3, nose, up - 0.06, up + 0.1, (255, 244, 200))


def draw_car(canvas: Canvas, rng: Random, y: float, direction: int) -> None:
    paint, profile = rng.choice(_PAINTS), rng.choice(_PROFILES)
    nose, tail = min(LENGTH_M[CAR] / 2, -profile[0][0]), profile[0][0]
    (back, sill), (roof_back, roof), (roof_front, _), (front, _) = profile[3:]
    body = _Body(canvas, y, direction, 1.7)
    body.shell([*profile, (nose - 0.18, sill - 0.13), (nose, sill - 0.32), (nose, 0.25)], paint, glazed=(3, 5))
    windows = [
        (back + 0.2, sill),
        (roof_back + 0.08, roof - 0.09),
        (roof_front - 0.05, roof - 0.09),
        (front - 0.16, sill),
    ]
    body.side(windows, canvas.lit(_GLASS))
    body.panel(-0.32, -0.22, sill, roof - 0.05, canvas.lit(paint, 0.8))
    body.panel(-0.28, -0.26, 0.35, sill, canvas.lit(paint, 0.62))
    body.panel(tail, nose, 0.23, 0.38, canvas.lit(paint, 0.55))
    if rng.random() < 0.3:
        body.across((-0.45, roof), (0.15, roof), canvas.lit(_GLASS, 1.2), inset=0.4)
    body.lamps(tail, nose - 0.03, sill - 0.34)
    for axle in (tail + 0.8, nose - 0.8):
        body.wheel(axle, 0.33)


def draw_bus(canvas: Canvas, rng: Random, y: float, direction: int) -> None:
    paint, end, roof = rng.choice(_LIVERIES), LENGTH_M[BUS] / 2, 2.85
    white = (232, 232, 228)
    body = _Body(canvas, y, direction, 2.3)
    outline = [(-end, 0.3), (-end, roof - 0.15), (0.2 - end, roof), (end - 0.35, roof), (end - 0.12, roof - 0.25)]
    body.shell([*outline, (end, 1.2), (end, 0.3)], paint, glazed=(4,))
    top = rng.choice((white, paint))
    body.across((0.3 - end, roof), (end - 0.45, roof), canvas.lit(top, 1.03), inset=0.14)
    for back, front in ((-3.2, -1.4), (0.2, 0.9), (2.3, 3.0)):
        body.across((back, roof), (front, roof), canvas.lit(top, 0.7), inset=0.6)
        body.across((back, roof + 0.1), (front, roof + 0.1), canvas.lit(white, 0.88), inset=0.6)
    body.panel(-end, end, 0.95, 1.15, canvas.lit(white, 0.92))
    body.panel(-end, end, 0.28, 0.48, canvas.lit(paint, 0.55))
    body.panel(0.25 - end, end - 0.2, 1.38, 2.48, canvas.lit((30, 34, 42)))
    glass = (236, 208, 146) if canvas.street.light.lamps else canvas.lit(_GLASS, 1.5)
    for window in range(7):
        back = 0.35 - end + window * 1.2
        if window in (3, 6):
            body.panel(back - 0.04, back + 1.12, 0.42, 1.4, canvas.lit((30, 34, 42)))
            for leaf in (back + 0.04, back + 0.58):
                body.panel(leaf, leaf + 0.46, 0.58, 2.4, glass)
        else:
            body.panel(back, back + 1.08, 1.46, 2.4, glass)
    body.lamps(-end, end, 0.68)
    for axle in (-2.6, 2.2):
        body.wheel(axle, 0.46)
