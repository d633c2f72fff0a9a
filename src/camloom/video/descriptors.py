"""The limit on open files, whose usual 1,024 is too low for hundreds of cameras."""

import resource
from contextlib import suppress

WANTED = 16384  # RTSP over UDP takes three for each camera, and one reader may have all cameras


def raise_limit() -> None:
    """As far as the hard limit allows. A camera that still finds none says so in its problem."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < WANTED:
        with suppress(OSError, ValueError):
            allowed = WANTED if hard == resource.RLIM_INFINITY else min(WANTED, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
