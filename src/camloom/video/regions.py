"""A zone or a crossing line, drawn on one camera's picture."""

from typing import Literal

import msgspec


class Region(msgspec.Struct, frozen=True):
    name: str
    points: tuple[tuple[float, float], ...]  # x, y in pixels, or in fractions of the frame
    classes: tuple[str, ...] = ()  # labels or class ids; none means all
    anchor: Literal["bottom", "center"] = "bottom"  # the point of a box that stands for its object
    margin: float | None = None  # how far an anchor must get from the outline, in heights of its box

    @property
    def in_fractions(self) -> bool:
        return all(0 <= number <= 1 for point in self.points for number in point)

    def pixels(self, width: int, height: int) -> list[tuple[float, float]]:
        return [(x * width, y * height) for x, y in self.points] if self.in_fractions else list(self.points)
