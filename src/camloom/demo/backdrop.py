"""Everything in a street that stands still. None of it ever hides a person or a vehicle."""

import math
from random import Random

from PIL import Image

from camloom.demo.canvas import Canvas, Span
from camloom.demo.street import CROSSING_M, LANE_M, PAVEMENT_M, REACH_M, Colour, Street

_ALONG = (-REACH_M, REACH_M)
_VERGE_M = 2.0
_WALLS: tuple[tuple[Colour, ...], ...] = (
    ((176, 92, 70), (150, 80, 66), (214, 190, 156), (192, 124, 88), (128, 98, 88)),
    ((238, 206, 142), (228, 160, 128), (240, 228, 204), (168, 198, 190), (214, 140, 110)),
    ((196, 200, 206), (140, 158, 178), (222, 216, 204), (170, 128, 110), (186, 172, 152)),
    ((120, 160, 190), (236, 200, 110), (200, 104, 92), (232, 228, 218), (136, 172, 142)),
    ((226, 214, 190), (204, 184, 152), (236, 230, 216), (188, 160, 132), (176, 112, 90)),
)
_ROOFS = ((150, 76, 58), (84, 90, 104), (112, 84, 72))
_AWNINGS = ((196, 58, 54), (36, 118, 96), (40, 86, 150), (228, 160, 48), (110, 58, 104))
_LEAVES = ((70, 132, 62), (92, 146, 58), (54, 116, 76), (206, 128, 44), (224, 156, 178))
_PAVING = ((190, 184, 174), (198, 180, 156), (172, 174, 178), (186, 160, 146))
_LAMPLIGHT = (255, 216, 140)


def draw_backdrop(street: Street, width: int, height: int, zoom: float) -> Image.Image:
    """The empty street as an RGB image, `zoom` times as large as in a picture 360 pixels high."""
    rng = Random(f"backdrop {street.seed}")
    oversampling = max(2, math.ceil(2 / zoom))
    size = (width * oversampling, height * oversampling)
    grass = (rng.randint(92, 122), rng.randint(138, 156), rng.randint(72, 88))
    image = Image.new("RGB", size, street.light.on(grass))
    canvas = Canvas(street, image, zoom * oversampling, (size[0] / 2, size[1] / 2))
    leaves = rng.sample(_LEAVES, 2)
    _road(canvas, rng)
    _markings(canvas, rng)
    _pavements(canvas, rng)
    _buildings(canvas, rng, leaves[0])
    _verge(canvas, rng, leaves)
    _garden(canvas, rng)
    return image.reduce(oversampling)


def _road(canvas: Canvas, rng: Random) -> None:
    street = canvas.street
    grey = rng.randint(80, 108)
    canvas.floor(_ALONG, (0, street.road_m), canvas.lit((grey, grey + 2, grey + 8)))
    for lane in range(street.lanes):
        for wheel_track in (0.6, 2.1):
            y = lane * LANE_M + wheel_track
            canvas.floor(_ALONG, (y, y + 0.5), (0, 0, 0, 12))
    for _ in range(5):
        x, y = rng.uniform(-18, 18), rng.uniform(0.3, street.road_m - 1.6)
        canvas.floor((x, x + rng.uniform(1, 4)), (y, y + rng.uniform(0.6, 1.3)), (0, 0, 0, 14))
    for _ in range(2):
        manhole = (rng.uniform(-14, 14), (rng.randrange(street.lanes) + 0.5) * LANE_M, 0.0)
        canvas.ball(manhole, 0.42, (0, 0, 0, 60), squash=0.45)
        canvas.ball(manhole, 0.32, (255, 255, 255, 22), squash=0.45)


def _markings(canvas: Canvas, rng: Random) -> None:
    street = canvas.street
    white = canvas.lit((232, 232, 226))
    centre_line = rng.choice((white, canvas.lit((236, 196, 76))))
    left, right = street.crossing_x - CROSSING_M / 2, street.crossing_x + CROSSING_M / 2
    for stripe in range(street.lanes * 3):
        y = 0.3 + stripe * LANE_M / 3
        canvas.floor((left, right), (y, y + 0.55), white)
    canvas.floor((left - 0.95, left - 0.7), (0.25, LANE_M), white)
    canvas.floor((right + 0.7, right + 0.95), (LANE_M, street.road_m - 0.25), white)
    for y in (0.25, street.road_m - 0.35):
        canvas.floor((-REACH_M, left - 0.7), (y, y + 0.1), white)
        canvas.floor((right + 0.7, REACH_M), (y, y + 0.1), white)
    for lane in range(1, street.lanes):
        ys = (lane * LANE_M - 0.08, lane * LANE_M + 0.08)
        for dash in range(9):
            near = 0.7 + dash * 3.4
            for xs in ((left - near - 1.9, left - near), (right + near, right + near + 1.9)):
                canvas.floor(xs, ys, centre_line if lane == 1 else white)


def _pavements(canvas: Canvas, rng: Random) -> None:
    road_m = canvas.street.road_m
    paving = rng.choice(_PAVING)
    for near, far in ((-PAVEMENT_M, 0.0), (road_m, road_m + PAVEMENT_M + _VERGE_M)):
        canvas.floor(_ALONG, (near, far), canvas.lit(paving, 0.9))
        for row in range(round(far - near)):
            for column in range(-18, 18):
                x, y = (column + row % 2 / 2) * 1.5, near + row
                canvas.floor((x, x + 1.44), (y, y + 0.91), canvas.lit(paving, rng.uniform(0.97, 1.03)))
    kerb = (214, 212, 206)
    for y in (-0.28, road_m):
        canvas.floor(_ALONG, (y, y + 0.28), canvas.lit(kerb))
    canvas.wall(_ALONG, road_m, (-0.13, 0), canvas.lit(kerb, 0.62))
    canvas.wall(_ALONG, -PAVEMENT_M, (-0.1, 0), canvas.lit(kerb, 0.62))


def _buildings(canvas: Canvas, rng: Random, leaves: Colour) -> None:
    street = canvas.street
    y = street.road_m + PAVEMENT_M + _VERGE_M
    for row, size in ((58.0, 2.6), (38.0, 2.0), (22.0, 1.6), (13.0, 1.3), (6.0, 1.2)):
        for column in range(-13, 14):
            x = (column + rng.uniform(-0.3, 0.3)) * 2.9 * size
            _tree(canvas, rng, x, y + row + rng.uniform(-1.5, 1.5), rng.choice((leaves, *_LEAVES[:3])), size)
    plots, edge = [], -REACH_M
    while edge < REACH_M:
        plots.append((edge, edge + rng.choice((3, 3, 4, 5)) * 1.9))
        edge = plots[-1][1] + (rng.uniform(3, 6) if rng.random() < 0.22 else 0)
    # Those nearest the camera come last, to cover their neighbours' side walls.
    camera_x = -street.distance_m * math.sin(street.yaw)
    walls = _WALLS[street.seed % len(_WALLS)]
    first = rng.randrange(len(walls))
    for index, xs in sorted(enumerate(plots), key=lambda plot: -abs(sum(plot[1]) / 2 - camera_x)):
        _building(canvas, rng, xs, y, walls[(first + index) % len(walls)])


def _building(canvas: Canvas, rng: Random, xs: Span, y: float, colour: Colour) -> None:
    storeys = rng.choice((2, 2, 3, 4))
    top, (left, right) = 0.8 + storeys * 2.6, xs
    canvas.floor(xs, (y - 0.7, y), (0, 0, 20, 36))
    for x in xs:
        gable = [(x, y, 0.0), (x, y + 7, 0.0), (x, y + 7, top), (x, y + 3.5, top + 1.7), (x, y, top)]
        canvas.polygon(gable, canvas.lit(colour, 0.72))
    canvas.wall(xs, y, (0, top), canvas.lit(colour))
    canvas.wall(xs, y, (0, 0.45), canvas.lit(colour, 0.75))
    canvas.wall(xs, y, (3.15, 3.3), canvas.lit(colour, 1.14))
    canvas.wall(xs, y, (top - 0.4, top), canvas.lit(colour, 0.7))
    roof = rng.choice(_ROOFS)
    for course in range(7):
        low, high = ((y - 0.2 + 3.7 * n / 7, top + 1.7 * n / 7) for n in (course, course + 1))
        tiles = [(left, *low), (right, *low), (right, *high), (left, *high)]
        canvas.polygon(tiles, canvas.lit(roof, 1.0 + 0.07 * (course % 2)))
    bays = round((right - left) / 1.9)
    door, shop = rng.randrange(bays), rng.random() < 0.65
    for bay in range(bays):
        x = left + (bay + 0.5) * 1.9
        for storey in range(1, storeys):
            _window(canvas, rng, (x - 0.45, x + 0.45), y, (1.25 + storey * 2.6, 2.7 + storey * 2.6))
        if bay == door:
            canvas.wall((x - 0.62, x + 0.62), y, (0, 2.4), canvas.lit((232, 226, 214)))
            canvas.wall((x - 0.52, x + 0.52), y, (0, 2.3), canvas.lit(rng.choice(_AWNINGS), 0.6))
            canvas.wall((x - 0.32, x + 0.32), y, (1.3, 2.05), canvas.lit((150, 180, 196)))
        else:
            half = 0.75 if shop else 0.45
            _window(canvas, rng, (x - half, x + half), y, (0.65 if shop else 1.1, 2.4))
    if shop:
        _awning(canvas, (left + 0.2, right - 0.2), y, rng.choice(_AWNINGS))


def _window(canvas: Canvas, rng: Random, xs: Span, y: float, zs: Span) -> None:
    (left, right), (bottom, top) = xs, zs
    frame = canvas.lit((238, 234, 224))
    glowing = rng.random() < 0.6 and canvas.street.light.lamps
    canvas.wall((left - 0.12, right + 0.12), y, (bottom - 0.2, bottom), (0, 0, 0, 50))
    canvas.wall((left - 0.08, right + 0.08), y, (bottom - 0.1, top + 0.08), frame)
    canvas.wall(xs, y, zs, _LAMPLIGHT if glowing else canvas.lit((74, 102, 128), rng.uniform(0.75, 1.2)))
    canvas.polygon([(left, y, bottom + 0.3), (right, y, top), (left, y, top)], (255, 255, 255, 30))
    canvas.wall(xs, y, (top - 0.5, top - 0.46), frame)


def _awning(canvas: Canvas, xs: Span, y: float, colour: Colour) -> None:
    stripes = round((xs[1] - xs[0]) / 0.42)
    step = (xs[1] - xs[0]) / stripes
    canvas.wall(xs, y, (1.7, 2.6), (0, 0, 0, 44))
    for stripe in range(stripes):
        left, right = xs[0] + stripe * step, xs[0] + (stripe + 1) * step
        cloth = (240, 236, 226) if stripe % 2 else colour
        canvas.polygon(
            [(left, y, 3.1), (right, y, 3.1), (right, y - 0.8, 2.7), (left, y - 0.8, 2.7)], canvas.lit(cloth)
        )
        canvas.wall((left, right), y - 0.8, (2.5, 2.7), canvas.lit(cloth, 0.8))


def _verge(canvas: Canvas, rng: Random, leaves: list[Colour]) -> None:
    """Trees and lamps, between the far pavement and the buildings."""
    y = canvas.street.road_m + PAVEMENT_M + 0.4
    spacing, start = rng.uniform(4.6, 6.4), rng.uniform(-30, -25)
    for index in range(12):
        x = start + index * spacing
        if index % 2:
            _lamp(canvas, x, y)
        else:
            canvas.floor((x - 0.6, x + 0.6), (y - 0.5, y + 0.5), canvas.lit((104, 86, 68)))
            _tree(canvas, rng, x, y, rng.choice(leaves), rng.uniform(0.8, 1.0))


def _tree(canvas: Canvas, rng: Random, x: float, y: float, leaves: Colour, size: float) -> None:
    street = canvas.street
    # Most of the wood is out of sight. This ignores the frame's shape, so that every size shows the same trees.
    if abs(street.project(x, y)[0]) > 380:
        return
    shade = (0, 0, 20, round(150 * street.light.shadow_opacity))
    canvas.ball(street.shadow_of(x, y, 2.4 * size), 1.7 * size, shade, squash=0.36)
    canvas.limb([(x, y, 0.1), (x, y, 3.0 * size)], 0.26 * size, canvas.lit((92, 68, 52)))
    sunward = -math.copysign(1, street.shadow_xy[0])
    for layer, (gain, spread, radius) in enumerate(((0.66, 1.1, 0.8), (0.88, 0.9, 0.62), (1.1, 0.62, 0.42))):
        for clump in range(8):
            angle, reach = clump * math.tau / 7 + layer, spread * rng.uniform(0.7, 1.0) * (clump > 0)
            right = reach * math.cos(angle) + 0.18 * layer * sunward
            up = 3.9 + reach * math.sin(angle) + 0.22 * layer
            canvas.ball((x + right * size, y, up * size), radius * size, canvas.lit(leaves, gain + rng.random() / 12))


def _lamp(canvas: Canvas, x: float, y: float) -> None:
    iron, glowing = canvas.lit((52, 58, 64)), canvas.street.light.lamps
    if glowing:
        for ring in range(1, 11):
            canvas.ball((x, y - 1.8, 0), 0.4 * ring, (*_LAMPLIGHT, 9), squash=0.36)
            canvas.ball((x, y, 4.1), 0.12 * ring, (*_LAMPLIGHT, 16))
    canvas.limb([(x, y, 0), (x, y, 4)], 0.1, iron)
    canvas.limb([(x, y, 0), (x, y, 0.7)], 0.2, iron)
    canvas.ball((x, y, 4.1), 0.22, (255, 246, 214) if glowing else canvas.lit((236, 236, 226)))
    canvas.ball((x, y, 4.3), 0.26, iron, squash=0.4)


def _garden(canvas: Canvas, rng: Random) -> None:
    """Low shrubs in the foreground, far enough from the pavement to leave people's feet in sight."""
    flowers = rng.choice(((244, 226, 110), (240, 240, 236), (232, 120, 140)))
    for y in sorted((-PAVEMENT_M - rng.uniform(2.2, 7) for _ in range(34)), reverse=True):
        x, size = rng.uniform(-16, 16), rng.uniform(0.3, 0.5)
        canvas.ball(canvas.street.shadow_of(x, y, size), size * 1.8, (0, 0, 20, 40), squash=0.35)
        for right, up, gain in ((-0.8, 0.5, 0.8), (0.8, 0.5, 0.86), (0, 0.9, 1.0)):
            canvas.ball((x + right * size, y, up * size), size, canvas.lit((66, 122, 62), gain), squash=0.8)
        for _ in range(rng.choice((0, 7))):
            blossom = (x + rng.uniform(-1.2, 1.2) * size, y, rng.uniform(0.4, 1.3) * size)
            canvas.ball(blossom, 0.05, canvas.lit(flowers))
