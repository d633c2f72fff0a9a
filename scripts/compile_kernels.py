"""Compile every GPU kernel for every supported card, or for the architectures that are named, such as 75.

Needs CuPy and Triton, but no GPU.
"""

import sys
from pathlib import Path
from types import SimpleNamespace

import torch
import triton
from cupy.cuda import nvrtc
from triton.backends.compiler import GPUTarget

import camloom
from camloom.engine.backends.torch.fusion import operators, tiles
from camloom.runtime.cuda import compiled, read_source

ARCHITECTURES = ("75", "80", "86", "89", "90", "100", "120")  # from the T4 to the RTX 50
FUSING = ("80", "90", "100", "120")  # one for each kind of tensor core; older cards run no fused convolutions
OPTIMISED = "75"  # the others are compiled without optimising, which takes a tenth of the time
C_INTERFACE = "camloom_ops.cu"  # it includes kernels that are compiled by themselves too


def compile_fusion(architecture: int) -> None:
    """One launch down each branch of the kernels, for a card that a stand-in for the driver describes."""
    answers = {"device": architecture, "stream": 0, "target": GPUTarget("cuda", architecture, 32)}
    driver = SimpleNamespace(**{f"get_current_{name}": lambda *_, x=x: x for name, x in answers.items()})
    triton.runtime.driver.set_active(driver)

    def picture(channels: int, side: int = 8) -> torch.Tensor:
        return torch.empty(2, side, side, channels, dtype=torch.float16, device="meta").permute(0, 3, 1, 2)

    bias, wide, narrow = tiles.pack_bias(torch.empty(80)), [3, 3, 1, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0, 1, 1]
    weight, by_channel = torch.empty(256, 512, dtype=torch.float16), tiles.pack_depthwise(torch.empty(16, 1, 3, 3))
    for sources, shortcut, zooms, window, ending in (
        ([picture(3)], None, [1], wide, (16, "silu", 0.0, False)),
        ([picture(24)], picture(80), [1], wide, (80, "relu", 0.0, False)),
        ([picture(16, 4), picture(24)], picture(16), [2, 1], narrow, (16, "leaky_relu", 0.1, True)),
        ([picture(64)], None, [1], narrow, (64, "hardswish", 0.0, False)),
    ):
        operators.convolution(sources, weight, bias, shortcut, zooms, window, *ending)
    operators.convolution([picture(16)], by_channel, bias, None, [1], wide, 16, "relu6", 0.0, False)
    operators.max_pool(picture(16), wide)
    grid = torch.empty(2, 5, 4, 3, 2, device="meta")
    operators.sample(picture(32).permute(0, 2, 3, 1).reshape(2, 16, 4, 32), grid, grid[..., 0], [4, 4])
    print(f"the fused convolutions, sm_{architecture}")


def main() -> None:
    architectures = sys.argv[1:] or ARCHITECTURES
    for capability in (int(x) for x in architectures if x in FUSING):
        compile_fusion(capability)
    sources = sorted(Path(camloom.__file__).resolve().parent.rglob("*.cu"))
    if not sources:
        raise SystemExit("no .cu file was found in the package")
    print("NVRTC {}.{}".format(*nvrtc.getVersion()))
    for source in (x for x in sources if x.name != C_INTERFACE):
        for architecture in architectures:
            options = [] if architecture == OPTIMISED else ["-Ofc=max"]
            with compiled(read_source(source), source.name, architecture, options) as (code, _):
                print(f"{source.name} sm_{architecture}: {len(code)} bytes")


if __name__ == "__main__":
    main()
