"""Going on in the middle of a file, without decoding all that comes before."""

from collections.abc import Generator
from contextlib import closing

from camloom.video.ipc.messages import Gap, Opened, Packet, Report

_MOST_KEPT_BYTES = 64 << 20


def skipping(reports: Generator[Report, None, None], frames: int) -> Generator[Report, None, None]:
    """A gap takes the place of all before the last keyframe among the first `frames`."""
    kept: list[Report] = []
    opened, count, size = None, 0, 0
    with closing(reports):
        for report in reports:
            if isinstance(report, Opened):
                opened = report
            elif isinstance(report, Packet) and not report.hidden:
                if report.key and count and opened:
                    kept, size = [opened, Gap(report.camera, count)], 0
                count, size = count + 1, size + report.charge
            kept.append(report)
            if count >= frames or size > _MOST_KEPT_BYTES:
                break
        yield from kept
        del kept
        yield from reports
