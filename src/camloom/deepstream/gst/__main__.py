"""Lets GStreamer's own programs find camloominfer.

usage: python -m camloom.deepstream.gst                 print the export lines for a shell
       python -m camloom.deepstream.gst COMMAND...      run one command with them, such as gst-launch-1.0
"""

import os
import shlex
import signal
import sys

from camloom.deepstream.gst.environment import variables
from camloom.errors import CamloomError, one_line, quoted


def main(command: list[str]) -> None:
    if command and command[0] in ("-h", "--help"):
        print(__doc__, end="")
        return
    try:
        changes = variables(os.environ)
        if command:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and the command would inherit that
            os.execvpe(command[0], command, {**os.environ, **changes})
    except CamloomError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {quoted(command[0])} cannot be run: {one_line(error)}; name a program such as gst-launch-1.0")
    for name, value in changes.items():
        print(f"export {name}={shlex.quote(value)}")


if __name__ == "__main__":
    main(sys.argv[1:])
