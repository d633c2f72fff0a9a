"""The manual's pages, and their examples."""

import re
import shlex
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest

from camloom import cli

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))}


def blocks(page, *languages):
    found = re.findall(r"```(\w+)\n(.*?)```", PAGES[page].read_text(), re.DOTALL)
    return [textwrap.dedent(text) for language, text in found if language in languages]


def commands(page):
    return [line for text in blocks(page, "sh") for line in text.replace("\\\n", "").splitlines()]


def status_of(line):
    """Of a `camloom` command, in this process."""
    with mock.patch.object(sys, "argv", shlex.split(line, comments=True)), pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code or 0
