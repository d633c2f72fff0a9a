"""The account of a sink that has a buffer."""

from typing import NamedTuple


class Delivery(NamedTuple):
    """In frames. Every frame that the sink was given is in exactly one of the three counts."""

    sent: int
    lost: int
    waiting: int
    problem: str | None  # why it is failing now
