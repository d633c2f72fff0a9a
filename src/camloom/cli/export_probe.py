"""`camloom export-probe`."""

from pathlib import Path
from typing import Annotated

from camloom.cli.options import option


def export_probe(
    out: Annotated[Path, option(None, "DIR", "The folder that gets the package camloom_probe.", "--out", "-o")],
    overwrite: Annotated[bool, option(None, None, "Replace the package's files.", "--overwrite")] = False,
) -> None:
    """Write the DeepStream probe as a package for Python 3.8 or later, which needs only NumPy and pyds."""
    from camloom.cli.terminal import working
    from camloom.deepstream import export

    with working(None):
        print(f"wrote {export.export_probe(out, overwrite)}")
        print(f"Put it beside your program, and use: from {export.PACKAGE} import Probe")
