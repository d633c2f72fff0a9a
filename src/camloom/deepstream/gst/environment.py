"""The variables with which GStreamer's programs find the element, and their embedded Python finds camloom."""

import hashlib
import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from camloom.errors import CamloomError, OutputError, one_line
from camloom.files import cache_dir
from camloom.version import __version__

_HERE = Path(__file__).absolute().parent
_PREFIXES = (Path("/usr/local"), Path("/usr"))


def loader() -> tuple[Path, str]:
    """The prefix of GStreamer's Python loader, and the version of the Python that it embeds."""
    for prefix in _PREFIXES:
        for pattern in ("lib*/gstreamer-1.0/libgstpython.so", "lib/*-linux-*/gstreamer-1.0/libgstpython.so"):
            for file in prefix.glob(pattern):
                if version := re.search(rb"libpython(3\.\d+)", file.read_bytes()):
                    return prefix, version[1].decode()
    raise CamloomError(
        "GStreamer's Python loader is in neither /usr nor /usr/local; install gstreamer1.0-python3-plugin-loader"
    )


def variables(environment: Mapping[str, str]) -> dict[str, str]:
    """Those that must change. What they hold already stays, behind camloom's entries."""
    prefix, version = loader()
    python = next((file for x in (prefix, *_PREFIXES) if (file := x / "bin" / f"python{version}").exists()), None)
    if version != (ours := "{}.{}".format(*sys.version_info)) or not python:
        raise CamloomError(
            f"GStreamer embeds the system's Python {version}, and camloom is installed for {ours}; "
            f"install camloom in a venv made with {python or f'python{version}'} -m venv"
        )
    # The folders that .pth files have added count too, since PYTHONPATH does not read those.
    first_site = next((i for i, x in enumerate(sys.path) if x.endswith("lib-dynload")), 0) + 1
    packages = [str(_HERE.parents[2]), *sys.path[first_site:]]
    folder = _folder_for(python)
    plugin_path = "GST_PLUGIN_PATH_1_0" if "GST_PLUGIN_PATH_1_0" in environment else "GST_PLUGIN_PATH"
    # The loader takes its standard library from the first python3 on PATH. A venv's may be of another build, whose
    # compiled modules do not fit the system's libpython.
    fronts = {plugin_path: [str(_HERE / "plugin")], "PYTHONPATH": packages, "PATH": [str(folder / "bin")]}
    changes = {
        name: os.pathsep.join(dict.fromkeys(filter(None, [*front, *environment.get(name, "").split(os.pathsep)])))
        for name, front in fronts.items()
    }
    if "GST_REGISTRY" not in environment:
        # One scan with the wrong Python puts the loader on the usual registry's blacklist, for good.
        changes["GST_REGISTRY"] = str(folder / "registry.bin")
    return changes


def _folder_for(python: Path) -> Path:
    """One for each installation, with a `bin` that holds only `python3`."""
    name = hashlib.sha256(os.fsencode(f"{python} {sys.prefix} {_HERE} {__version__}")).hexdigest()[:16]
    folder = cache_dir().absolute() / "gstreamer" / name
    try:
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (folder / "bin" / "python3").symlink_to(python)
    except OSError as error:
        raise OutputError(f'"{folder}" cannot be made: {one_line(error)}; set CAMLOOM_CACHE to another') from None
    return folder
