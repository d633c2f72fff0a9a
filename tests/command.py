"""The command, in this process."""

import sys
from unittest import mock

import pytest

from camloom import cli


def exit_status(*arguments):
    with mock.patch.object(sys, "argv", ["camloom", *map(str, arguments)]), pytest.raises(SystemExit) as ended:
        cli.main()
    return ended.value.code or 0
