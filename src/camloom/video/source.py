"""A camera's origin and its own settings."""

from typing import Literal

import msgspec


class Region(msgspec.Struct, frozen=True):
    """A zone or a crossing line, drawn on one camera's picture."""

    name: str
    points: tuple[tuple[float, float], ...]  # x, y in pixels, or in fractions of the frame
    classes: tuple[str, ...] = ()  # labels or class ids; none means all
    anchor: Literal["bottom", "center"] = "bottom"  # the point of a box that stands for its object
    margin: float | None = None  # how far an anchor must get from the outline, in heights of its box
    dwell: float | None = None  # the seconds after which a stay in a zone gives an event

    @property
    def in_fractions(self) -> bool:
        return all(0 <= number <= 1 for point in self.points for number in point)

    def pixels(self, width: int, height: int) -> list[tuple[float, float]]:
        return [(x * width, y * height) for x, y in self.points] if self.in_fractions else list(self.points)


class Tls(msgspec.Struct, frozen=True):
    """With nothing set, the certificate must come from one of the system's authorities, and name the host."""

    ca_file: str | None = None
    fingerprint: str | None = None  # SHA-256 of the certificate, as 64 hexadecimal digits in lower case
    verify: bool = True
    authorities: str | None = None  # the certificates in `ca_file`, which a Ray worker's machine may not have

    def __repr__(self) -> str:
        return f"Tls(ca_file={self.ca_file!r}, fingerprint={self.fingerprint!r}, verify={self.verify})"


class Resume(msgspec.Struct, frozen=True):
    """Where a camera goes on that another pipeline has had."""

    frame: int = 0  # the first to give
    live: bool = False  # then that is only the number to begin with
    skippable: int = 0  # of a file's first frames, each of which is known to be one packet
    processed: int = 0
    track_id: int = 1
    run: str = ""  # a new one is made if this is empty
    counts: dict[str, dict[str, int]] | None = None  # of its zones and lines


class Source(msgspec.Struct, frozen=True):
    """One camera's origin. A URL may hold a password, so it is never printed."""

    kind: Literal["video", "pictures", "url", "webcam"]
    locations: tuple[bytes, ...]  # absolute paths, or the URL
    name: str  # a default for the camera; safe to show
    loop: bool = False  # a video is played at its own pace, for ever, as a live camera
    max_fps: float | None = None
    transport: Literal["auto", "tcp", "udp"] = "auto"  # RTSP's
    timeout_s: float = 5.0  # to connect, and between packets
    zones: tuple[Region, ...] = ()
    lines: tuple[Region, ...] = ()
    interval: int = 0  # frames that are skipped after each one that is not
    tile: int = 0  # the side of a tile in pixels, or 0 for none
    tls: Tls = Tls()
    classes: tuple[str, ...] = ()  # labels or class ids; none means all
    score: float | None = None  # in place of the models'
    region: Region | None = None  # outside which nothing is reported
    models: tuple[str, ...] = ()  # the further ones that run on it
    own: frozenset[str] = frozenset()  # which of those the camera set itself, whatever the pipeline's are
    resume: Resume = Resume()

    @property
    def live(self) -> bool:
        """It is no local file. A looped file is not, though its camera is live."""
        return self.kind in ("url", "webcam")

    @property
    def looped(self) -> bool:
        return self.loop and self.kind == "video"

    @property
    def outlines(self) -> tuple[Region, ...]:
        return (*self.zones, *self.lines, *filter(None, [self.region]))

    def misfit(self, width: int, height: int) -> str | None:
        """Which of its points lies outside a frame of this size."""
        for outline in self.outlines:
            for x, y in outline.pixels(width, height):
                if x > width or y > height:
                    return (
                        f'the point {x:g},{y:g} of "{outline.name}" is outside its {width}x{height} frame; '
                        "move it in, or use fractions from 0 to 1"
                    )
        return None

    def wanted_share(self, fps: float) -> float:
        """Of frames that come at this rate, those that `interval` and `max_fps` let pass."""
        return min(1 / (self.interval + 1), (self.max_fps or fps) / fps)

    @property
    def patience_s(self) -> float:
        """How long data may come without a frame. Keyframes can be far apart, so it is well above the timeout."""
        return 6 * self.timeout_s

    def __repr__(self) -> str:
        return f"Source({self.kind}, {self.name!r})"
