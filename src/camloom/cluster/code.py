"""The user's own Python, carried to machines that lack it. None of it is run in order to pack it."""

import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from camloom.errors import ArgumentError

MAX_BYTES = 32 << 20
_KERNELS = ("*.cu", "*.cuh")


@dataclass
class Code:
    files: dict[str, bytes] = field(default_factory=dict)  # by absolute path
    roots: dict[str, None] = field(default_factory=dict)  # the folders that they are imported from

    def add_named(self, source: str, what: str) -> str:
        """Pack a FILE.py with its neighbours, or a module that is not installed. Gives its name for `located`."""
        if source.endswith(".py") or "/" in source:
            if not (path := Path(source).resolve()).is_file():
                raise ArgumentError(f'{what} file "{source}" does not exist; check the path')
            self._add([path, *_tree(path.parent)])
            return str(path)
        with suppress(ImportError, ValueError):  # the workers may still have it
            if (spec := importlib.util.find_spec(source.partition(".")[0])) and spec.origin and _is_users(spec.origin):
                path = Path(spec.origin).resolve()
                self._add(_tree(path.parent))
                self.roots[str(path.parents[spec.submodule_search_locations is not None])] = None
        return source

    def add_imported(self) -> None:
        """Pack every module of the user's that this process has imported, since a pickle may name any of them."""
        for name, module in list(sys.modules.items()):
            file = vars(module).get("__file__") if isinstance(module, type(sys)) else None
            if name != "__main__" and isinstance(file, str) and file.endswith(".py") and _is_users(file):
                path = Path(file).resolve()
                depth = name.count(".") + (path.stem == "__init__")
                if path.is_file() and depth < len(path.parents):
                    self._add([path, *(kernel for pattern in _KERNELS for kernel in path.parent.glob(pattern))])
                    self.roots[str(path.parents[depth])] = None

    def _add(self, paths: Iterable[Path]) -> None:
        size = sum(map(len, self.files.values()))
        for path in (path for path in paths if str(path) not in self.files):
            with suppress(OSError):  # a neighbour that cannot be read cannot be imported here either
                if (size := size + path.stat().st_size) > MAX_BYTES:
                    raise ArgumentError(
                        f'the Python files around "{path}" are over {MAX_BYTES >> 20} MiB, too much to send to the '
                        "workers; give the code a folder of its own, or install it on every node"
                    )
                self.files[str(path)] = path.read_bytes()

    def unpack(self, folder: Path) -> Path:
        """Gives what now stands for "/". Where this machine has the very same files, they are used in place."""
        if all(map(_is_here, self.files.items())):
            folder = Path("/")
        else:
            for name, data in self.files.items():
                (path := Path(located(name, folder))).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(data)
        sys.path[:0] = [located(root, folder) for root in self.roots]
        importlib.invalidate_caches()
        return folder


def located(name: str, folder: Path) -> str:
    return str(folder / name[1:]) if name.startswith("/") else name


def _is_here(file: tuple[str, bytes]) -> bool:
    with suppress(OSError):
        return Path(file[0]).read_bytes() == file[1]
    return False


def _tree(folder: Path) -> Iterator[Path]:
    """Its source files, and those of the packages in it."""
    yield from (path for pattern in ("*.py", *_KERNELS) for path in folder.glob(pattern))
    for package in folder.glob("*/__init__.py"):
        if not package.parent.is_symlink() and _is_users(str(package)):
            yield from _tree(package.parent)


def _is_users(file: str) -> bool:
    return file.startswith("/") and not file.startswith(_installed()) and "-packages/" not in file


@cache
def _installed() -> tuple[str, ...]:
    folders = sysconfig.get_path("stdlib"), *site.getsitepackages(), str(Path(__file__).parents[1])
    return tuple(f"{folder}/" for folder in folders)
