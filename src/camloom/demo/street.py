"""What a seed decides about a camera: the street's layout, the light and the point of view.

World coordinates are metres: x runs along the road, y across it away from the camera, and z up.
The near kerb is at y = 0.
"""

import math
from dataclasses import dataclass
from random import Random

Colour = tuple[int, int, int]
Point = tuple[float, float]
WorldPoint = tuple[float, float, float]

LANE_M = 3.2
PAVEMENT_M = 3.0
CROSSING_M = 3.6
# Every camera sees |x| < REACH_M at most, so whatever starts and ends beyond it never pops up in view.
REACH_M = 32.0


@dataclass(frozen=True)
class Light:
    """A time of day."""

    tint: tuple[float, float, float]
    shadow_opacity: float
    shadow_length: float
    lamps: bool

    def on(self, colour: Colour, gain: float = 1.0) -> Colour:
        """How a surface of this colour looks in this light."""
        red, green, blue = (min(255, round(c * t * gain)) for c, t in zip(colour, self.tint, strict=True))
        return red, green, blue


_LIGHTS = (
    Light((1.03, 1.02, 0.98), 0.36, 0.45, lamps=False),  # noon
    Light((1.06, 0.92, 0.76), 0.34, 0.95, lamps=False),  # late afternoon
    Light((0.56, 0.60, 0.78), 0.26, 0.30, lamps=True),  # dusk
    Light((0.90, 0.95, 1.01), 0.22, 0.35, lamps=False),  # overcast
)


@dataclass(frozen=True)
class Street:
    """One camera's street. The view is a pinhole with a shifted lens, which keeps walls and people upright."""

    seed: int
    lanes: int
    crossing_x: float
    light: Light
    shadow_xy: Point
    yaw: float
    distance_m: float
    elevation_m: float
    road_px_per_m: float
    road_row: float

    @classmethod
    def from_seed(cls, seed: int) -> "Street":
        rng = Random(f"street {seed}")
        # Neighbouring seeds are shown side by side, so they take turns instead of leaving variety to chance.
        light = _LIGHTS[seed % len(_LIGHTS)]
        side = 1 if (seed + seed // 4) % 2 else -1
        lanes = 3 if seed % 3 == 1 else 2
        return cls(
            seed=seed,
            lanes=lanes,
            crossing_x=rng.uniform(-6, 6),
            light=light,
            shadow_xy=(rng.choice((-1, 1)) * light.shadow_length, -rng.uniform(0.3, 0.6) * light.shadow_length),
            yaw=side * math.radians(rng.uniform(4, 17)),
            distance_m=rng.uniform(30, 35),
            elevation_m=rng.uniform(13, 16),
            road_px_per_m=rng.uniform(20, 24) - (lanes - 2),
            road_row=rng.uniform(55, 70),
        )

    @property
    def road_m(self) -> float:
        return self.lanes * LANE_M

    def px_per_m(self, x: float, y: float) -> float:
        """How large things look at a place on the ground, in a picture 360 pixels high."""
        depth = self.distance_m + (y - self.road_m / 2) * math.cos(self.yaw) + x * math.sin(self.yaw)
        return self.road_px_per_m * self.distance_m / depth

    def project(self, x: float, y: float, z: float = 0.0) -> Point:
        """Pixels right of and below the centre of a picture 360 pixels high."""
        size = self.px_per_m(x, y)
        across = x * math.cos(self.yaw) - (y - self.road_m / 2) * math.sin(self.yaw)
        horizon = self.road_row - self.elevation_m * self.road_px_per_m
        return across * size, horizon + (self.elevation_m - z) * size

    def shadow_of(self, x: float, y: float, z: float) -> WorldPoint:
        return x + z * self.shadow_xy[0], y + z * self.shadow_xy[1], 0.0
