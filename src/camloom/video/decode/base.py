"""What both decoders share: how a stream's tags are read."""

from camloom.video.ipc.messages import Opened

_MATRICES = {1: "bt709", 4: "bt601", 5: "bt601", 6: "bt601", 7: "bt709", 9: "bt2020", 10: "bt2020"}
_HD_LINES = 720
_FULL_RANGE = 2
_HDR = {16: "PQ", 18: "HLG"}


def untagged_matrix(height: int) -> str:
    """The matrix of video that states none: HD is made with BT.709, and smaller video with BT.601."""
    return "bt709" if height >= _HD_LINES else "bt601"


def colour(pixel_format: str, colorspace: int, color_range: int, height: int) -> tuple[str, bool]:
    """The matrix, and whether the range is full. FFmpeg tags every JPEG as BT.601, which its standard fixes."""
    full = color_range == _FULL_RANGE or pixel_format.startswith("yuvj")
    return _MATRICES.get(colorspace) or untagged_matrix(height), full


def caveats(stream: Opened) -> list[str]:
    """Where its frames will differ from what a player shows."""
    found = []
    if curve := _HDR.get(stream.transfer):
        found.append(f"is HDR ({curve}), which is not tone-mapped, so its colours are pale; record or convert to SDR")
    if stream.turn and stream.turn.slanted:
        found.append("is tagged with a slanted rotation, and is turned by the nearest right angle")
    return found
