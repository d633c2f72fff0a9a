"""Compile every CUDA kernel with NVRTC for the oldest and the benchmarked architecture. Needs CuPy, but no GPU."""

from pathlib import Path

import camloom
from camloom.ops._core.cuda import compile_source, read_source

ARCHITECTURES = ("75", "90")


def main() -> None:
    sources = sorted(Path(camloom.__file__).resolve().parent.rglob("*.cu"))
    if not sources:
        raise SystemExit("no .cu file was found in the package")
    for source in sources:
        for architecture in ARCHITECTURES:
            code = compile_source(read_source(source), source.name, architecture)
            print(f"{source.name} sm_{architecture}: {len(code)} bytes")


if __name__ == "__main__":
    main()
