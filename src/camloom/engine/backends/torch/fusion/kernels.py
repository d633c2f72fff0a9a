"""Triton kernels for float16, channels-last pictures. A convolution does all that follows it before it stores.

Everything but the number of pixels is a constant, so one kernel serves every batch size and divides by nothing unknown.
"""

from dataclasses import dataclass

import triton
import triton.language as tl

_HAS_PTX = tl.constexpr(not triton.knobs.runtime.interpret)


@dataclass(frozen=True)
class Geometry:
    height: int
    width: int
    out_height: int
    out_width: int
    kernel_y: int
    kernel_x: int
    stride_y: int
    stride_x: int
    pad_y: int
    pad_x: int
    dilation_y: int
    dilation_x: int


@dataclass(frozen=True)
class SourceLayout:
    channels: int
    pitch: int  # from one pixel to the next
    zoom: int
    first: int  # of its columns in the weights


@dataclass(frozen=True)
class Ending:
    channels: int
    activation: str
    slope: float
    shortcut_pitch: int  # 0 without a shortcut
    adds_last: bool


@triton.jit(do_not_specialize=["pixels"])
def dense(
    sources: tl.tuple,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    LAYOUTS: tl.constexpr,
    WINDOW: tl.constexpr,
    ENDING: tl.constexpr,
    COLUMNS: tl.constexpr,  # of `weight`, which is padded with zeros on both axes
    ROWS: tl.constexpr,
    WIDE: tl.constexpr,
    TAIL: tl.constexpr,  # a second run of channels, since a run's length is a power of two
    STEP: tl.constexpr,
) -> None:
    """A matrix product whose left side is gathered as it is needed. The sources count as one, joined by channels."""
    RUNS: tl.constexpr = (ENDING.channels + WIDE + TAIL - 1) // (WIDE + TAIL)
    # Programs that read the same pixels are neighbours, so that all but the first find them in the cache.
    pixel = tl.program_id(0) // RUNS * ROWS + tl.arange(0, ROWS)
    first = tl.program_id(0) % RUNS * (WIDE + TAIL)
    image, top, left = _corner(tl.minimum(pixel, pixels - 1), WINDOW)
    channel = first + tl.arange(0, WIDE)
    total = tl.zeros((ROWS, WIDE), tl.float32)
    if TAIL > 0:
        extra = first + WIDE + tl.arange(0, TAIL)
        rest = tl.zeros((ROWS, TAIL), tl.float32)
    for index in tl.static_range(len(LAYOUTS)):
        for start in range(0, LAYOUTS[index].channels * WINDOW.kernel_y * WINDOW.kernel_x, STEP):
            column = start + tl.arange(0, STEP)
            values = _gather(sources[index], image, top, left, pixel, pixels, column, LAYOUTS, index, WINDOW, STEP)
            weights = weight + LAYOUTS[index].first + column[:, None]
            total = tl.dot(values, tl.load(weights + channel[None, :] * COLUMNS), total)
            if TAIL > 0:
                rest = tl.dot(values, tl.load(weights + extra[None, :] * COLUMNS), rest)
    _finish(total, bias, shortcut, out, pixel, pixels, channel, ENDING)
    if TAIL > 0:
        _finish(rest, bias, shortcut, out, pixel, pixels, extra, ENDING)


@triton.jit(do_not_specialize=["pixels"])
def depthwise(
    source: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    PITCH: tl.constexpr,
    WINDOW: tl.constexpr,
    ENDING: tl.constexpr,
    ROWS: tl.constexpr,
    WIDE: tl.constexpr,  # divides the channels
) -> None:
    pixel, channel, top, left, corners = _channelwise(source, pixels, PITCH, WINDOW, ENDING.channels, ROWS, WIDE)
    total = tl.zeros((ROWS, WIDE), tl.float32)
    for y in tl.static_range(tl.constexpr(WINDOW.kernel_y)):
        for x in tl.static_range(tl.constexpr(WINDOW.kernel_x)):
            inside = _is_inside(top + y * WINDOW.dilation_y, left + x * WINDOW.dilation_x, WINDOW)
            values = tl.load(
                corners + (y * WINDOW.dilation_y * WINDOW.width + x * WINDOW.dilation_x) * PITCH, inside[:, None], 0.0
            )
            factors = tl.load(weight + (y * WINDOW.kernel_x + x) * ENDING.channels + channel[None, :])
            total += values.to(tl.float32) * factors
    _finish(total, bias, shortcut, out, pixel, pixels, channel, ENDING)


@triton.jit(do_not_specialize=["pixels"])
def max_pool(
    source: tl.tensor,
    out: tl.tensor,
    pixels: tl.tensor,
    PITCH: tl.constexpr,
    WINDOW: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDE: tl.constexpr,  # divides the channels
) -> None:
    """Inductor makes a reduction of any window above 2x3, which takes ten times as long."""
    pixel, channel, top, left, corners = _channelwise(source, pixels, PITCH, WINDOW, CHANNELS, ROWS, WIDE)
    best = tl.full((ROWS, WIDE), float("-inf"), tl.float16)
    for down in range(0, WINDOW.kernel_y * WINDOW.dilation_y, WINDOW.dilation_y):
        for x in tl.static_range(tl.constexpr(WINDOW.kernel_x)):
            inside = _is_inside(top + down, left + x * WINDOW.dilation_x, WINDOW)[:, None]
            values = tl.load(corners + (down * WINDOW.width + x * WINDOW.dilation_x) * PITCH, inside, float("-inf"))
            best = tl.maximum(best, values, tl.PropagateNan.ALL)
    tl.store(out + (pixel[:, None] * CHANNELS + channel[None, :]), best, (pixel < pixels)[:, None])


@dataclass(frozen=True)
class Level:
    height: int
    width: int
    queries: int
    heads: int
    points: int
    image_step: int  # the source's strides
    cell_step: int
    head_step: int


@triton.jit(do_not_specialize=["rows"])
def sample(
    source: tl.tensor,
    grid: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,  # one for each image, query and head
    LEVEL: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """One level of deformable attention."""
    wanted, channel = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, CHANNELS)
    row = tl.minimum(wanted, rows - 1)
    image = (row // (LEVEL.queries * LEVEL.heads)).to(tl.int64)
    first = source + (image * LEVEL.image_step + row % LEVEL.heads * LEVEL.head_step)[:, None] + channel[None, :]
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    for point in tl.static_range(tl.constexpr(LEVEL.points)):
        at = row * LEVEL.points + point
        x = ((tl.load(grid + 2 * at) + 1) * LEVEL.width - 1) / 2
        y = ((tl.load(grid + 2 * at + 1) + 1) * LEVEL.height - 1) / 2
        weight = tl.load(weights + at)
        for corner in tl.static_range(4):
            column, line = tl.floor(x) + corner % 2, tl.floor(y) + corner // 2
            inside = (column >= 0) & (column < LEVEL.width) & (line >= 0) & (line < LEVEL.height)
            cell = tl.where(inside, line * LEVEL.width + column, 0.0).to(tl.int32)
            share = tl.where(inside, weight * (1 - tl.abs(x - column)) * (1 - tl.abs(y - line)), 0.0)
            total += tl.load(first + (cell * LEVEL.cell_step)[:, None], inside[:, None], 0.0) * share[:, None]
    tl.store(out + (wanted[:, None] * CHANNELS + channel[None, :]), total, (wanted < rows)[:, None])


@triton.jit
def _channelwise(
    source: tl.tensor,
    pixels: tl.tensor,
    PITCH: tl.constexpr,
    WINDOW: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    WIDE: tl.constexpr,
) -> tl.tuple:
    """This program's output pixels and channels, and the row, column and address at which each window begins."""
    pixel = tl.program_id(0) // (CHANNELS // WIDE) * ROWS + tl.arange(0, ROWS)
    channel = tl.program_id(0) % (CHANNELS // WIDE) * WIDE + tl.arange(0, WIDE)
    image, top, left = _corner(tl.minimum(pixel, pixels - 1), WINDOW)
    corners = source + ((image * WINDOW.height + top) * WINDOW.width + left)[:, None] * PITCH + channel[None, :]
    return pixel, channel, top, left, corners


@triton.jit
def _corner(pixel: tl.tensor, WINDOW: tl.constexpr) -> tl.tuple:
    """Where an output pixel's window begins: its image, row and column."""
    row = pixel // WINDOW.out_width
    return (
        row // WINDOW.out_height,
        row % WINDOW.out_height * WINDOW.stride_y - WINDOW.pad_y,
        pixel % WINDOW.out_width * WINDOW.stride_x - WINDOW.pad_x,
    )


@triton.jit
def _is_inside(y: tl.tensor, x: tl.tensor, WINDOW: tl.constexpr) -> tl.tensor:
    return (y.to(tl.uint32) < WINDOW.height) & (x.to(tl.uint32) < WINDOW.width)


@triton.jit
def _gather(
    source: tl.tensor,
    image: tl.tensor,
    top: tl.tensor,
    left: tl.tensor,
    pixel: tl.tensor,
    pixels: tl.tensor,
    column: tl.tensor,
    LAYOUTS: tl.constexpr,
    INDEX: tl.constexpr,
    WINDOW: tl.constexpr,
    STEP: tl.constexpr,
) -> tl.tensor:
    """Columns run over the window's rows, then its cells, then the channels."""
    LAYOUT: tl.constexpr = LAYOUTS[INDEX]
    CHANNELS: tl.constexpr = LAYOUT.channels
    PITCH: tl.constexpr = LAYOUT.pitch
    ZOOM: tl.constexpr = LAYOUT.zoom
    DEPTH: tl.constexpr = CHANNELS * WINDOW.kernel_y * WINDOW.kernel_x
    corner = (image * (WINDOW.height // ZOOM) + top // ZOOM) * (WINDOW.width // ZOOM) + left // ZOOM
    if WINDOW.kernel_y * WINDOW.kernel_x == 1 and WINDOW.pad_y + WINDOW.pad_x == 0:
        if WINDOW.stride_y * WINDOW.stride_x * ZOOM == 1:
            corner = tl.minimum(pixel, pixels - 1)
        places = source + corner[:, None] * PITCH + column[None, :]
        if DEPTH % STEP == 0:  # noqa: SIM108  (only a statement is decided while compiling)
            values = tl.load(places)
        else:
            values = tl.load(places, column[None, :] < DEPTH, 0.0)
    else:
        cell = column // CHANNELS
        down, right = cell // WINDOW.kernel_x * WINDOW.dilation_y, cell % WINDOW.kernel_x * WINDOW.dilation_x
        step = (down * WINDOW.width + right) * PITCH + column % CHANNELS
        if DEPTH % STEP != 0:
            down = tl.where(column < DEPTH, down, 1 << 30)
        inside = _is_inside(top[:, None] + down[None, :], left[:, None] + right[None, :], WINDOW)
        values = tl.load(source + (corner[:, None] * PITCH + step[None, :]), inside, 0.0)
    return values


@triton.jit
def _finish(
    total: tl.tensor,
    bias: tl.tensor,
    shortcut: tl.tensor,
    out: tl.tensor,
    pixel: tl.tensor,
    pixels: tl.tensor,
    channel: tl.tensor,
    ENDING: tl.constexpr,
) -> None:
    inside = (pixel < pixels)[:, None] & (channel < ENDING.channels)[None, :]
    total += tl.load(bias + channel)[None, :]
    if ENDING.shortcut_pitch > 0:
        other = tl.load(shortcut + (pixel[:, None] * ENDING.shortcut_pitch + channel[None, :]), inside).to(tl.float32)
        if ENDING.adds_last:  # noqa: SIM108
            total = _activate(total, ENDING) + other
        else:
            total = _activate(total + other, ENDING)
    else:
        total = _activate(total, ENDING)
    tl.store(out + (pixel[:, None] * ENDING.channels + channel[None, :]), total.to(tl.float16), inside)


@triton.jit
def _activate(x: tl.tensor, ENDING: tl.constexpr) -> tl.tensor:
    """A NaN stays one, so that an overflow further up can be seen."""
    if ENDING.activation == "silu":
        if _HAS_PTX:  # one use of the special-function unit in place of two, which would set a thin layer's pace
            half = x * 0.5
            x = half + half * tl.inline_asm_elementwise("tanh.approx.f32 $0, $1;", "=r,r", [half], tl.float32, True, 1)
        else:
            x = x * tl.sigmoid(x)
    elif ENDING.activation == "relu":
        x = tl.where(x < 0, 0.0, x)
    elif ENDING.activation == "relu6":
        x = tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))
    elif ENDING.activation == "leaky_relu":
        x = tl.where(x < 0, x * ENDING.slope, x)
    elif ENDING.activation == "hardswish":
        x = x * tl.minimum(tl.maximum(x * (1 / 6) + 0.5, 0.0), 1.0)
    return x
