"""Writing the portable probe as a package that needs nothing of camloom."""

import logging
import re
import shlex
import subprocess
import tempfile
from pathlib import Path

from camloom import errors
from camloom.deepstream import binding, pyds_binding
from camloom.deepstream.portable import suppression
from camloom.errors import OutputError, one_line
from camloom.files import saving
from camloom.version import __version__

log = logging.getLogger("camloom")
PACKAGE = "camloom_probe"
_SHARED = (errors, binding, pyds_binding)  # with camloom's own probe, so they too must run on Python 3.8


def export_probe(folder: Path, overwrite: bool = False) -> Path:
    """Gives the package's folder, which is inside `folder`."""
    target, source = folder / PACKAGE, Path(suppression.__file__).parent
    paths = [*source.glob("*.py"), *(Path(str(module.__file__)) for module in _SHARED)]
    files = {path.name: _standing_alone(path.read_text(encoding="utf-8")).encode() for path in paths}
    files["__init__.py"] += f'__version__ = "{__version__}"\n'.encode()
    files["suppress.c"] = (source / "suppress.c").read_bytes()
    try:
        if target.exists() and not overwrite:
            raise OutputError(f'"{target}" exists; name another folder with --out, or pass --overwrite')
        target.mkdir(parents=True, exist_ok=True)
        for stale in target.glob("suppress-*.so"):
            stale.unlink()
    except (OSError, ValueError) as error:
        raise OutputError(f'"{target}" cannot be written: {one_line(error)}; name another folder with --out') from None
    if library := _compiled(files["suppress.c"]):
        files[suppression.LIBRARY] = library
    for name, data in files.items():
        with saving(target / name, "the probe") as partial:
            partial.write_bytes(data)
    return target


def _standing_alone(text: str) -> str:
    text = re.sub(r"from camloom\.deepstream import", "from . import", text)
    return re.sub(r"from camloom(?:\.deepstream(?:\.portable)?)?\.(\w+) import", r"from .\1 import", text)


def _compiled(source: bytes) -> bytes | None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "suppress.c").write_bytes(source)
        try:
            subprocess.run(shlex.split(suppression.BUILD), cwd=folder, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError) as error:
            log.warning(
                "no C compiler works here (%s), so the probe will decode with NumPy alone; "
                "for its full speed, run in its folder: %s",
                *(one_line(error, 80), suppression.BUILD),
            )
            return None
        return Path(folder, suppression.LIBRARY).read_bytes()
