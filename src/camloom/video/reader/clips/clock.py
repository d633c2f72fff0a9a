"""Times for a clip's packets."""

from camloom.video.ipc.messages import Packet

_MAX_BACK_US, _MAX_PAUSE_US = 2_000_000, 30_000_000  # beyond these, the camera's clock has jumped


class MediaClock:
    """From 0, in display order, whatever the camera's own clock does. Packets without a time go by their arrival."""

    def __init__(self, fps: float | None) -> None:
        self.step_us, self.latest_us = round(1e6 / (fps or 25)), 0
        self._shift_us: int | None = None

    def place(self, packet: Packet) -> int:
        given_us = packet.pts_us
        if given_us is None:
            given_us = round(1e6 * packet.arrived_s) or self.latest_us + self.step_us - (self._shift_us or 0)
        if self._shift_us is None:
            self._shift_us = -given_us
        elif not -_MAX_BACK_US < given_us + self._shift_us - self.latest_us < _MAX_PAUSE_US:
            self._shift_us = self.latest_us + self.step_us - given_us
        self.latest_us = max(self.latest_us, given_us + self._shift_us)
        return given_us + self._shift_us
