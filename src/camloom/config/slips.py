"""Slips of the hand that a config's syntax would take as part of a value. No message shows it: it may be a password."""

import os
import re
from pathlib import Path

MAX_PATH_LENGTH = 4096  # Linux's for a path, and FFmpeg's for a URL
_QUOTES = "\"'\u201c\u201d\u201e\u2018\u2019"


def is_in_quotes(text: str) -> bool:
    return len(text) > 1 and text[0] in _QUOTES and text[-1] in _QUOTES


def path_problem(text: str, folder: Path) -> str | None:
    """The end of a sentence about a path or a URL that cannot be meant as it stands."""
    if len(text) > MAX_PATH_LENGTH:
        return f"has {len(text):,} characters, over the limit of {MAX_PATH_LENGTH:,}; give one path or URL"
    if os.path.lexists(folder / text):
        return None
    # The surrogates that are left out stand for a file name's bytes.
    if re.search(r"[\0-\x1f\ud800-\udc7f\udd00-\udfff]", text.strip()):
        return "has a control character, such as a backslash makes of \\t or \\n; write / between folders"
    if os.sep == "/" and "://" not in text and re.search(r"^[A-Za-z]:/|\\", text):
        return "is a Windows path; give this machine's, with / between folders"
    return None
