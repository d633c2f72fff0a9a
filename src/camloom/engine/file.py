"""The .loom file: a zip of a manifest, the ONNX graph, optional compiled code, and the checksums of all of them.

docs/engines.md gives the format. Reading unpickles nothing and runs nothing. Code is handed over only if trusted.
"""

import hashlib
import re
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import onnx
from google.protobuf.message import DecodeError

from camloom.engine.choice import Choices
from camloom.errors import ArgumentError, EngineFileError, ModelError, one_line, quoted
from camloom.files import saving
from camloom.graph import load_model

FORMAT = 1
SUFFIX = ".loom"
MANIFEST, GRAPH, CHECKSUMS = "manifest.json", "model.onnx", "checksums.sha256"
_LIMITS = {MANIFEST: 1 << 20, CHECKSUMS: 1 << 20, GRAPH: (1 << 31) - 1}
_MAX_BYTES, _MAX_MEMBERS = 8 << 30, 1024
_MAX_EXPANSION = 20  # we write without compression, and weights that someone else has zipped hardly shrink
_CODE = re.compile(r"code/(\w+/\w[\w.+-]{0,200})", re.ASCII)
_AGAIN = "copy or build it again"


class Manifest(msgspec.Struct, frozen=True):
    format: int
    camloom: str  # the version that wrote it
    choices: Choices
    layers: dict[str, str]  # those that the graph needs, and the module that each came from


class _Format(msgspec.Struct):
    format: int


@dataclass(frozen=True)
class Contents:
    manifest: Manifest
    model: onnx.ModelProto
    code: Mapping[str, bytes]  # by "OWNER/NAME"
    withheld: tuple[str, ...] = ()  # the names of code that is there, but was not trusted


def write_file(path: Path, contents: Contents) -> None:
    members = {
        MANIFEST: msgspec.json.format(msgspec.json.encode(contents.manifest)) + b"\n",
        GRAPH: contents.model.SerializeToString(),
        **{f"code/{name}": data for name, data in contents.code.items()},
    }
    sums = "".join(f"{hashlib.sha256(data).hexdigest()}  {name}\n" for name, data in members.items())
    with saving(path, "the engine") as partial, zipfile.ZipFile(partial, "w") as archive:
        for name, data in (members | {CHECKSUMS: sums.encode()}).items():
            info = zipfile.ZipInfo(name)  # with no date, so that the same engine gives the same file
            info.external_attr = 0o644 << 16
            archive.writestr(info, data)


def is_engine_file(source: object) -> bool:
    """By its name, or else by how it begins."""
    if not isinstance(source, str | Path):
        return False
    with suppress(OSError, ValueError):
        if Path(source).suffix.lower() != SUFFIX and Path(source).is_file():
            with Path(source).open("rb") as file:
                start = file.read(64)
            return start.startswith(b"PK") and MANIFEST.encode() in start
    return Path(source).suffix.lower() == SUFFIX


def read_file(path: Path, trust: bool = False) -> Contents:
    subject = f'the engine file "{" ".join(str(path).splitlines())}"'
    try:
        if not path.is_file():
            raise _Refusal("is not a file; check the path" if path.exists() else "does not exist; check the path")
        size = path.stat().st_size
        if size > _MAX_BYTES:
            raise _Refusal(f"is oversized: {size:,} bytes, over the limit of {_MAX_BYTES >> 30} GiB")
        with path.open("rb") as file:
            if not b"PK".startswith(file.read(2)):
                raise _Refusal("is not a .loom file; make one with Engine.build and save, or camloom build")
            try:
                archive = zipfile.ZipFile(file)
            except zipfile.BadZipFile:
                raise _Refusal(f"is cut short or damaged ({size:,} bytes); {_AGAIN}") from None
            return _read(archive, size, trust)
    except _Refusal as refusal:
        raise EngineFileError(f"{subject} {refusal}") from None
    except PermissionError as error:
        raise EngineFileError(f"{subject} cannot be read: {one_line(error)}; check its permissions") from None
    except (*_ZIP_ERRORS, msgspec.DecodeError, DecodeError, ArgumentError, ModelError) as error:
        raise EngineFileError(f"{subject} is damaged or was altered ({one_line(error)}); {_AGAIN}") from None


# An unknown compression is NotImplementedError, and a password RuntimeError; deep JSON is RecursionError, too.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class _Refusal(Exception):
    """The end of a sentence about the file."""


def _read(archive: zipfile.ZipFile, size: int, trust: bool) -> Contents:
    names = archive.namelist()
    if MANIFEST not in names:
        raise _Refusal(f"has no {MANIFEST}, so it is another kind of zip file; make one with camloom build")
    # The format comes first, since a later one may change any of the other rules.
    _check_size(archive.getinfo(MANIFEST), size)
    version = msgspec.json.decode(_member(archive, MANIFEST), type=_Format).format
    if version > FORMAT:
        raise _Refusal(f"has format {version}, which is newer than this camloom reads ({FORMAT}); upgrade camloom")
    if len(names) > _MAX_MEMBERS or sum(x.file_size for x in archive.infolist()) > _MAX_BYTES:
        raise _Refusal(f"is oversized: it may hold {_MAX_MEMBERS} parts and {_MAX_BYTES >> 30} GiB")
    for info in archive.infolist():
        _check_size(info, size)
    if (total := sum(x.file_size for x in archive.infolist())) > _MAX_EXPANSION * size + (4 << 20):
        raise _Refusal(f"is oversized: its {size:,} bytes unpack to {total:,}; {_AGAIN}")
    for name in (name for name in (GRAPH, CHECKSUMS) if name not in names):
        raise _Refusal(f"was altered: {name} is missing; {_AGAIN}")
    sums = {line[66:]: line[:64] for line in _member(archive, CHECKSUMS).decode().splitlines()}
    for name in sorted({*names, *sums}):
        expected = name == CHECKSUMS or (name in sums and (name in _LIMITS or _CODE.fullmatch(name)))
        if not expected or names.count(name) != 1:
            raise _Refusal(f"was altered: {quoted(name)} is {'extra' if name in names else 'missing'}; {_AGAIN}")
    parts = {name: _verified(archive, name, digest, trust or name in _LIMITS) for name, digest in sums.items()}
    manifest = msgspec.json.decode(parts.pop(MANIFEST), type=Manifest)
    if version < 1:
        raise ValueError(f"its format is {version}")
    model = load_model(onnx.ModelProto.FromString(parts.pop(GRAPH)))
    code = {name.removeprefix("code/"): data for name, data in parts.items()}
    return Contents(manifest, model, code if trust else {}, () if trust else tuple(code))


def _check_size(info: zipfile.ZipInfo, file_bytes: int) -> None:
    limit = min(_LIMITS.get(info.filename, _MAX_BYTES), max(_MAX_EXPANSION * file_bytes, 1 << 20))
    if info.file_size > limit:
        raise _Refusal(
            f"is oversized: {quoted(info.filename)} unpacks to {info.file_size:,} bytes, of {limit:,} allowed"
        )
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others unpack without a bound
        raise ValueError(f"{quoted(info.filename)} is compressed in an unknown way")


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return member.read(_LIMITS[name])


def _verified(archive: zipfile.ZipFile, name: str, digest: str, keep: bool) -> bytes:
    chunks, actual = [], hashlib.sha256()
    with archive.open(name) as member:
        while chunk := member.read(1 << 22):
            actual.update(chunk)
            chunks += [chunk] if keep else []
    if actual.hexdigest() != digest:
        raise _Refusal(f"was altered: {quoted(name)} does not match its checksum; {_AGAIN}")
    return b"".join(chunks)
