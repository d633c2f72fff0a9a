"""Reading a CUDA kernel's declaration, so that each argument is passed in the type that the kernel expects."""

import re
from typing import NamedTuple

from camloom.errors import LayerError, quoted, suggest

_BOUNDS = r"(?:__launch_bounds__\s*\([^()]*\)\s*)?"
_KERNEL = re.compile(
    rf'(?:template\s*<([^<>]*)>\s*)?(?:(?:extern\s*"C"|static|inline)\s*)*{_BOUNDS}(?:__global__\s+(?:static\s+)?{_BOUNDS}void'
    rf"|void\s+__global__)\s+{_BOUNDS}(\w+)\s*\(([^()]*)\)"
)
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "restrict", "__grid_constant__", "struct"}
_C_NAMES = {
    "float32": "float",
    "float16": "half, __half",
    "float64": "double",
    "bool": "bool",
    "int8": "signed char, int8_t",
    "uint8": "unsigned char, uint8_t",
    "int16": "short, int16_t",
    "uint16": "unsigned short, uint16_t",
    "int32": "int, int32_t",
    "uint32": "unsigned int, unsigned, uint32_t",
    "int64": "long long, long, long long int, long int, int64_t, ptrdiff_t",
    "uint64": "unsigned long long, unsigned long, unsigned long long int, size_t, uint64_t",
}
DTYPES = {name: dtype for dtype, names in _C_NAMES.items() for name in names.split(", ")}
C_TYPES = {dtype: spellings.split(", ")[0] for dtype, spellings in _C_NAMES.items()} | {"float16": "__half"}


class Argument(NamedTuple):
    name: str
    type: str  # of what it points to, if it is a pointer
    pointer: bool
    const: bool


class Declaration(NamedTuple):
    symbol: str  # as C++ names it, with any template arguments that were given
    generic: str | None  # the template's one type, if that is left to follow the data
    arguments: list[Argument]


def without_comments(source: str) -> str:
    return re.sub(r"//[^\n]*|/\*.*?\*/", " ", source, flags=re.DOTALL)


def read_declaration(source: str, name: str | None) -> Declaration:
    """`name` may be left out if there is one kernel, and may have a namespace and template arguments."""
    code = without_comments(source)
    kernels = {match[2]: match for match in _KERNEL.finditer(code)}
    if not kernels:
        raise LayerError(f"the CUDA source {quoted(source.strip())} has no __global__ void function")
    if name is None and len(kernels) > 1:
        raise LayerError(f"the CUDA source has the kernels {', '.join(kernels)}; choose with Kernel(source, name=...)")
    symbol = name or next(iter(kernels))
    path, _, given = symbol.partition("<")
    if (bare := path.split("::")[-1].strip()) not in kernels:
        raise LayerError(f"the CUDA source has no kernel {quoted(bare)}; {suggest(bare, kernels)}")
    template = [part.split("=")[0].split()[-1] for part in (kernels[bare][1] or "").split(",") if part.strip()]
    needed = sum("=" not in part for part in (kernels[bare][1] or "").split(","))
    if template and not given and (needed > 1 or kernels[bare][1].split()[0] not in ("class", "typename")):
        raise LayerError(f'the kernel {bare} is a template; give its arguments, as in name="{bare}<float, 256>"')
    aliases = {new: old for old, new in re.findall(r"\btypedef\s+([\w ]+?)\s+(\w+)\s*;", code)}
    aliases.update(re.findall(r"\busing\s+(\w+)\s*=\s*([\w ]+?)\s*;", code))
    for parameter, value in zip(template, [*given.rstrip("> ").split(","), *[""] * len(template)], strict=False):
        aliases[parameter] = value.strip() or parameter
    arguments = [_argument(text, aliases) for text in kernels[bare][3].split(",") if text.strip() not in ("", "void")]
    return Declaration(symbol, template[0] if template and not given else None, arguments)


def _argument(text: str, aliases: dict[str, str]) -> Argument:
    declared = text.split("=")[0].replace("std::", "")
    *words, name = [word for word in re.findall(r"[A-Za-z_]\w*", declared) if word not in _QUALIFIERS] or [""]
    kind = " ".join(words) or name
    const = bool(re.search(r"\bconst\b", declared.split("*")[0]))
    return Argument(name, aliases.get(kind, kind), "*" in declared or "[" in declared, const)
