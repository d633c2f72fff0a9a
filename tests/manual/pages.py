"""The manual's pages, and their examples."""

import re
import shlex
import textwrap
from pathlib import Path

from tests.command import exit_status

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    return [textwrap.dedent(text) for language, text in found if language in languages]


def commands(page):
    return [line for text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines()]


def status_of(line):
    """Of a `camloom` command, in this process."""
    return exit_status(*shlex.split(line, comments=True)[1:])
