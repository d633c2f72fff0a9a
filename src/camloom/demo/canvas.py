"""Drawing in world coordinates on a Pillow image."""

from collections.abc import Iterable

from PIL import Image, ImageDraw

from camloom.demo.street import Colour, Point, Street, WorldPoint

Ink = int | tuple[int, ...]
Span = tuple[float, float]


class Canvas:
    """An image that shows the street's picture magnified by `zoom`, with the picture's centre at `centre`.

    Pillow does not anti-alias, so callers draw large and reduce.
    """

    def __init__(self, street: Street, image: Image.Image, zoom: float, centre: Point) -> None:
        self.street, self.image, self.zoom, self.centre = street, image, zoom, centre
        # On an RGB image, the RGBA mode blends translucent inks instead of storing their alpha.
        self._draw = ImageDraw.Draw(image, "RGBA" if image.mode == "RGB" else None)

    def lit(self, colour: Colour, gain: float = 1.0) -> Colour:
        return self.street.light.on(colour, gain)

    def pixel(self, point: WorldPoint) -> Point:
        u, v = self.street.project(*point)
        return self.centre[0] + u * self.zoom, self.centre[1] + v * self.zoom

    def polygon(self, points: Iterable[WorldPoint], ink: Ink) -> None:
        self._draw.polygon([self.pixel(point) for point in points], fill=ink)

    def floor(self, xs: Span, ys: Span, ink: Ink, z: float = 0.0) -> None:
        """A level rectangle."""
        self.polygon([(xs[0], ys[0], z), (xs[1], ys[0], z), (xs[1], ys[1], z), (xs[0], ys[1], z)], ink)

    def wall(self, xs: Span, y: float, zs: Span, ink: Ink) -> None:
        """An upright rectangle that runs along the road."""
        self.polygon([(xs[0], y, zs[0]), (xs[1], y, zs[0]), (xs[1], y, zs[1]), (xs[0], y, zs[1])], ink)

    def ball(self, centre: WorldPoint, radius_m: float, ink: Ink, squash: float = 1.0) -> None:
        u, v = self.pixel(centre)
        radius = radius_m * self.street.px_per_m(centre[0], centre[1]) * self.zoom
        self._draw.ellipse((u - radius, v - radius * squash, u + radius, v + radius * squash), fill=ink)

    def limb(self, joints: list[WorldPoint], width_m: float, ink: Ink) -> None:
        """A thick line with round joints and ends."""
        width = width_m * self.street.px_per_m(joints[0][0], joints[0][1]) * self.zoom
        self._draw.line([self.pixel(joint) for joint in joints], fill=ink, width=max(1, round(width)))
        for joint in joints:
            self.ball(joint, width_m * 0.47, ink)
