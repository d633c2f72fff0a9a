"""Too little GPU memory gives a smaller batch, and not the CPU."""

from dataclasses import replace

import onnx.parser
import pytest

from camloom import CamloomError, Engine, Pipeline
from camloom.devices import Device
from camloom.engine import choice, engine
from camloom.engine.backends.onnxruntime import OnnxRuntime
from tests.media import assert_shows, spot_model, spot_pipeline, write_video


@pytest.fixture
def small_gpu(monkeypatch):
    """The first choice has room for 20 pictures. It is on the CPU in truth, like the last resort."""
    torch = pytest.importorskip("torch")
    from camloom.engine.backends.torch.backend import _explained

    class Small(OnnxRuntime):
        name = "torch"

        def __init__(self, plan):
            with _explained(plan.batch.max):
                if plan.batch.max > 20:
                    raise torch.OutOfMemoryError
            super().__init__(replace(plan, device=Device(None)))

    monkeypatch.setattr(engine, "candidates", lambda *_: [("torch", Device(None)), ("onnxruntime", Device(None))])
    monkeypatch.setitem(choice.BACKENDS, "torch", Small)


def test_a_pipeline_halves_its_batch(small_gpu, tmp_path, caplog):
    with spot_pipeline(cameras=[write_video(tmp_path / "a.mp4", 3)], batch=64) as pipeline:
        assert (pipeline.engine.backend, pipeline.engine.batch.max) == ("torch", 16)
        for index, frame in enumerate(pipeline):
            assert_shows(frame, index)
    assert "out of memory at batch 32, so 16 is tried" in caplog.text


def test_an_engines_profile_is_kept_or_refused(small_gpu):
    with pytest.raises(CamloomError, match="out of memory at batch 64; use a smaller batch"):
        Engine.build(spot_model(), 64)


@pytest.mark.gpu
def test_on_a_real_gpu():
    """A picture's activations take about 130 MB, and PyTorch may have 2 GB more than it holds."""
    import torch

    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        hungry (float[n,3,1024,1024] images) => (float[n,30] logits) <int64[4] times = {1,10,1,1}> {
            many = Tile(images, times)
            pooled = MaxPool<kernel_shape=[3,3]>(many)
            logits = ReduceMean<axes=[2,3], keepdims=0>(pooled)
        }"""
    )
    torch.cuda.empty_cache()
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 2e9) / total)
    try:
        with Pipeline(model, compile=False) as pipeline:
            assert (pipeline.engine.backend, pipeline.engine.device) == ("torch", "cuda:0")
            assert 1 < pipeline.engine.batch.max < 64
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
