"""Finding the axes of the launch, beyond x, that a CUDA kernel takes its indices from."""

import re
from typing import NamedTuple

from camloom.layers.declaration import without_comments

_DEFINITION = re.compile(r"(\w+)\s*\([^(){};]*\)\s*(?:const\s*)?\{|#\s*define\s+(\w+)((?:.*\\\n)*.*)")
_STATEMENTS = ("if", "for", "while", "switch", "constexpr")


class Axis(NamedTuple):
    number: int  # 1 for y, 2 for z
    by_block: bool  # the kernel reads blockIdx on it, and not only threadIdx

    def __str__(self) -> str:
        return f"{'blockIdx' if self.by_block else 'threadIdx'}.{'xyz'[self.number]}"


def needed_axes(source: str, symbol: str) -> list[Axis]:
    """A kernel that loops over an axis, or folds it into one flat index, is right at any size and does not need it."""
    code = re.sub(r"\s*\.\s*", ".", _reachable(without_comments(source), symbol.partition("<")[0].split("::")[-1]))
    axes = []
    for number, name in ((1, "y"), (2, "z")):
        by_block = f"blockIdx.{name}" in code
        index, size = ("blockIdx", "gridDim") if by_block else ("threadIdx", "blockDim")
        uses = [part for part in re.split(r"[;,]", code) if f"{index}.{name}" in part]
        is_folded = any(f"{size}.{lower}" in use for use in uses for lower in "xyz"[:number])
        if uses and not is_folded and f"{size}.{name}" not in code:
            axes.append(Axis(number, by_block))
    return axes


def _reachable(code: str, kernel: str) -> str:
    """The kernel's body, with those of the functions and macros that it uses. The file may hold other kernels."""
    bodies: dict[str, str] = {}
    for match in _DEFINITION.finditer(code):
        if (name := match[1] or match[2]) not in _STATEMENTS:
            bodies[name] = f"{bodies.get(name, '')};{match[3] if match[2] else _block(code, match.end())}"
    reached = [bodies.pop(kernel.strip(), "")]
    for body in reached:  # the list grows
        reached += [bodies.pop(word) for word in re.findall(r"\w+", body) if word in bodies]
    return ";".join(reached)


def _block(code: str, start: int) -> str:
    depth = 1
    for brace in re.finditer(r"[{}]", code[start:]):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return code[start : start + brace.start()]
    return code[start:]
