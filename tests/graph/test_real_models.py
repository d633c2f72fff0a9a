import numpy as np
import onnx
import pytest

from camloom.graph import exported_batch, inputs_of, load_model, make_dynamic, outputs_of
from tests.graph.models import converted, noise, op_types, run
from tests.needs import data, module

MODELS = {
    "centerface": (10, "input.1 float32[batch,3,32,32]", "537 float32[batch,1,8,8]"),
    "lprnet_batch4": (4, "input float32[batch,3,24,94]", "output float32[batch,68,18]"),
    "mtcnn_pnet": (None, "input_1 float32[batch,M1,M2,3]", "conv2d_4 float32[batch,M3,M4,4]"),
    "mtcnn_rnet": (None, "input_2 float32[batch,24,24,3]", "dense_2 float32[batch,4]"),
    "yolov5n_fp16": (1, "images float16[batch,3,640,640]", "output0 float16[batch,25200,85]"),
    "yolov8n": (1, "images float32[batch,3,640,640]", "output0 float32[batch,84,8400]"),
    "yolox_nano": (1, "images float32[batch,3,416,416]", "output float32[batch,3549,85]"),
}


@pytest.mark.parametrize("name", MODELS)
def test_real_model(name, capfd):
    batch, first_input, first_output = MODELS[name]
    model = load_model(data(f"models/{name}.onnx"))
    assert exported_batch(model) == batch
    dynamic = converted(model, batch or 1, sizes=(2,), free=(37, 50), atol=1e-4)
    assert [str(spec) for spec in inputs_of(dynamic)] == [first_input]
    assert str(outputs_of(dynamic)[0]) == first_output
    assert set(op_types(dynamic)) <= set(op_types(model))
    assert dynamic.metadata_props == model.metadata_props
    assert capfd.readouterr() == ("", "")


def test_centerface_can_still_be_given_another_size():
    dynamic = make_dynamic(data("models/centerface.onnx"))
    for value in [*dynamic.graph.input, *dynamic.graph.output]:
        for dim in value.type.tensor_type.shape.dim[2:]:
            dim.Clear()
    assert run(dynamic, **{"input.1": noise(2, 3, 64, 96)})[0].shape == (2, 1, 16, 24)


def exported_networks(torch):
    nn = torch.nn

    class Network(nn.Module):
        def __init__(self, forward):
            super().__init__()
            self.work = forward
            self.patches = nn.Conv2d(3, 8, 4, 4)
            self.token = nn.Parameter(torch.randn(1, 1, 8))
            self.queries = nn.Parameter(torch.randn(4, 1, 8))
            self.encoder = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
            self.decoder = nn.TransformerDecoderLayer(8, 2, 16)
            self.lstm = nn.LSTM(8, 4, bidirectional=True, batch_first=True)
            self.norm = nn.GroupNorm(2, 8)

        def forward(self, x):
            return self.work(self, self.patches(x))

    def vit(net, x):
        tokens = torch.cat([net.token.expand(x.shape[0], -1, -1), x.flatten(2).transpose(1, 2)], 1)
        return net.encoder(tokens)[:, 0]

    def detr(net, x):
        return net.decoder(net.queries.repeat(1, x.shape[0], 1), x.flatten(2).permute(2, 0, 1)).transpose(0, 1)

    def swin(net, x):
        windows = x.roll(1, 2).view(-1, 8, 2, 2, 2, 2).permute(0, 2, 4, 3, 5, 1).reshape(-1, 4, 8)
        return net.encoder(windows).view(x.shape[0], 16, 8)

    def crnn(net, x):
        return net.lstm(x.mean(2).transpose(1, 2))[0].log_softmax(2)

    def in_place(net, x):
        y = nn.functional.interpolate(net.norm(x), size=(7, 9), mode="bilinear").permute(0, 2, 3, 1).sigmoid()
        y[..., :2] = y[..., :2] * 2 - 0.5
        return y.reshape(x.shape[0], -1, 8)

    return {work.__name__: Network(work).eval() for work in (vit, detr, swin, crnn, in_place)}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n", [1, 4])
@pytest.mark.parametrize("name", ["vit", "detr", "swin", "crnn", "in_place"])
def test_pytorch_export(name, n, tmp_path):
    torch = module("torch")
    torch.manual_seed(0)
    network = exported_networks(torch)[name]
    torch.onnx.export(network, (torch.zeros(n, 3, 16, 16),), tmp_path / "net.onnx", input_names=["x"], dynamo=False)
    dynamic = converted(onnx.load(tmp_path / "net.onnx"), n)
    x = noise(3, 3, 16, 16)
    np.testing.assert_allclose(run(dynamic, x=x)[0], network(torch.from_numpy(x)).detach().numpy(), atol=1e-4)
