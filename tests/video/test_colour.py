"""The colour matrix of video that states none."""

import av
import numpy as np
import pytest

from tests.media import spot_pipeline, write_video
from tests.needs import DEVICES

BT601, BT709 = 0, 24  # the green of Y, U, V = 81, 90, 240


@pytest.mark.parametrize("device", DEVICES)
def test_untagged_video_is_bt709_from_720_lines_up(device, tmp_path, caplog):
    def clip(name, height, yuv=(81, 90, 240), pix_fmt="yuv420p", **more):
        planes = np.repeat(np.array(yuv, np.uint8), [320 * height, 80 * height, 80 * height]).reshape(-1, 320)
        frame = av.VideoFrame.from_ndarray(planes, "yuvj420p" if "j" in pix_fmt else "yuv420p")
        frame = frame.reformat(format=pix_fmt)
        frame.colorspace = more.get("colorspace", 2)
        return write_video(tmp_path / name, [frame], (320, height), pix_fmt=pix_fmt, **more)

    wanted = {
        clip("718.mp4", 718): BT601,
        clip("720.mp4", 720): BT709,
        clip("1080.mp4", 1080, codec="libx265"): BT709,
        clip("deep.mp4", 720, pix_fmt="yuv420p10le", codec="libx265"): BT709,
        clip("tagged.mp4", 720, colorspace=6): BT601,
        clip("packed.nut", 720, pix_fmt="uyvy422", codec="rawvideo"): BT709,
        clip("jpeg.avi", 720, (76, 85, 255), "yuvj420p", codec="mjpeg"): BT601,
    }
    # Only green is left standing, raised by 65 so that it is never too dim to be found, and scaled to stay a score.
    with spot_pipeline(device, cameras=list(wanted), mean=(9, -65 / 255, 9), std=(1, 320 / 255, 1)) as pipeline:
        green = {frame.camera: frame.objects[0].score * 320 - 65 for frame in pipeline}
    assert green == pytest.approx({path.stem: value for path, value in wanted.items()}, abs=1.5)
    assert not any(f'"{name}"' in caplog.text for name in ("718", "720", "1080", "deep", "tagged")), "NVDEC has these"
