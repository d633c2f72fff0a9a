"""The command that adds a package or an extra to the environment that camloom runs in.

camloom is on no index. Its name is safe in a command only where the installer finds it installed, and reads its extras
from there. So a command names this environment, unless the plain `pip` is known to be its own.
"""

import shlex
import shutil
import site
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from importlib.metadata import Distribution

_CLONE = Path(__file__).absolute().parents[2]


def installed() -> "Distribution | None":
    """camloom's record in this environment. There is none if it was only put on PYTHONPATH."""
    from importlib.metadata import distributions  # slow to import

    folders = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]
    return next(iter(distributions(name="camloom", path=folders)), None)


def install_command(*arguments: str) -> str:
    record = installed()
    is_by_uv = record is not None and (record.read_text("INSTALLER") or "").strip() == "uv"
    if is_by_uv or (not find_spec("pip") and shutil.which("uv")):
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    is_active = sys.prefix != sys.base_prefix and shutil.which("pip") == str(Path(sys.prefix, "bin", "pip"))
    return shlex.join([*(["pip"] if is_active else [sys.executable, "-m", "pip"]), "install", *arguments])


def extra_advice(extra: str) -> str:
    """The end of a message about a package that this extra would bring."""
    record = installed()
    # An editable install's record may be older than the extra.
    if record is not None and extra in (record.metadata.get_all("Provides-Extra") or ()):
        command = install_command(f"camloom[{extra}]")
    elif (_CLONE / "pyproject.toml").is_file() and (_CLONE / "src" / "camloom").is_dir():
        command = install_command("-e", f"{_CLONE}[{extra}]")
    else:
        command = f"pip install '.[{extra}]' in its clone"
    return f"install camloom's {extra} extra: {command}"
