"""Host memory, for tests that share a process with others."""

import os

from camloom import memory


def in_use():
    """Without the free pages that earlier tests left, in which a leak would grow unseen."""
    memory.trim()
    return memory.host_bytes(os.getpid())
