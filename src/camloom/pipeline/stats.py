"""A camera's state and frame account at one moment."""

from dataclasses import dataclass

from camloom.video.camera import Camera, State


@dataclass(frozen=True)
class CameraStats:
    """received = processed + skipped + dropped + in_flight."""

    state: State
    problem: str | None
    live: bool
    video: str
    total: int | None
    received: int
    processed: int
    skipped: int
    dropped: int
    in_flight: int
    errors: int
    reconnects: int

    @classmethod
    def of(cls, camera: Camera) -> "CameraStats":
        # `received` is read last, so that a frame that moves on meanwhile cannot make `in_flight` negative.
        outcomes = camera.processed, camera.skipped, camera.dropped + camera.superseded
        received = camera.received
        account = received, *outcomes, received - sum(outcomes)
        identity = camera.state, camera.problem, camera.live, camera.video, camera.total
        return cls(*identity, *account, camera.errors, camera.reconnects)
