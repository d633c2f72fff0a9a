"""Small models written as text, and a check of make_dynamic that shares no code with its equivalence check."""

import contextlib

import numpy as np
import onnx
import onnxruntime as ort

from camloom.graph import inputs_of, make_dynamic


def parse(text, opset=17, **constants):
    """ONNX's text form. Keyword arguments become initializers: int lists as int64, other floats as float32."""
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1]> net {text}')
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def tiled(array, count, axis=0):
    return np.concatenate([array] * count, axis)


def session(model):
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def newest_opset():
    """ONNX Runtime lags behind the onnx package."""
    for opset in range(onnx.defs.onnx_opset_version(), 21, -1):
        with contextlib.suppress(Exception):
            session(parse("(float[1] x) => (float[] y) { y = Unsqueeze(x, axes) }", opset, axes=[0]))
            return opset
    return 21


def run(model, **feeds):
    return session(model).run(None, feeds)


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def op_types(model):
    return [node.op_type for node in model.graph.node]


def converted(model, exported, sizes=(1, 2, 5), free=(6, 10), atol=1e-5):
    """The dynamic model, once every sample has given in a batch what it gives alone in the original."""
    before = model.SerializeToString()
    dynamic = make_dynamic(model)
    assert model.SerializeToString() == before
    onnx.checker.check_model(dynamic, full_check=True)
    old, new = session(model), session(dynamic)
    axes = {value.name: dims(value).index("batch") for value in dynamic.graph.input if "batch" in dims(value)}
    samples = [_sample(dynamic, axes, free, seed) for seed in range(max(sizes))]
    alone = [old.run(None, _batch([sample] * exported, axes)) for sample in samples]
    for size in sizes:
        for index, got in enumerate(new.run(None, _batch(samples[:size], axes))):
            declared = dims(dynamic.graph.output[index])
            axis = next(axis for axis, dim in enumerate(declared) if str(dim).startswith("batch"))
            parts = [each[index] if each[index].ndim == got.ndim else each[index][None] for each in alone[:size]]
            want = np.concatenate([np.split(part, exported, axis)[0] for part in parts], axis)
            assert all(dim == real for dim, real in zip(declared, got.shape, strict=True) if dim and type(dim) is int)
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=atol, strict=True)
    return dynamic


def _sample(model, axes, free, seed):
    sample = {}
    for number, spec in enumerate(inputs_of(model)):
        sizes = iter(free)
        shape = [1 if axis == axes.get(spec.name) else size or next(sizes) for axis, size in enumerate(spec.shape)]
        values = noise(*shape, seed=100 * number + (seed if spec.name in axes else 0))
        sample[spec.name] = np.asarray(np.abs(values) * 60 if spec.dtype.kind in "iu" else values).astype(spec.dtype)
    return sample


def _batch(samples, axes):
    return {
        name: np.concatenate([sample[name] for sample in samples], axes[name]) if name in axes else value
        for name, value in samples[0].items()
    }
