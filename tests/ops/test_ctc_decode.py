import cv2
import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from camloom import CamloomError, ops
from camloom.ops.ctc_decode import reference
from tests import needs
from tests.arrays import STORAGES, assert_same, get, put, stored

on_devices = pytest.mark.parametrize("device", needs.DEVICES)
SUMS = {"scores": 2e-6, "token_scores": 2e-6}  # float32 sums, in an order that differs by device


def read(result, alphabet):
    pairs = zip(get(result.tokens), get(result.lengths), strict=True)
    return ["".join(alphabet[token] for token in tokens[:length]) for tokens, length in pairs]


@on_devices
@settings(max_examples=200)
@given(
    seed=st.integers(0, 2**16),
    batch=st.integers(0, 5),
    steps=st.sampled_from([0, 1, 18, 32, 33, 100]),
    classes=st.sampled_from([1, 2, 3, 68, 200]),
    dtype=st.sampled_from(["f4", "f2"]),
    storage=st.sampled_from(STORAGES),
    poison=st.sampled_from([0, 0.2, 3]),
    layout=st.sampled_from(["BTC", "BCT", "TBC"]),
    softmax=st.booleans(),
)
def test_equals_the_reference(device, seed, batch, steps, classes, dtype, storage, poison, **options):
    rng = np.random.default_rng(seed)
    logits = np.round(rng.normal(size=(batch, steps, classes)) * 2)  # with ties
    spots = rng.random(logits.shape) < poison / classes
    logits[spots] = rng.choice([np.nan, np.inf, -np.inf], spots.sum())
    logits = np.einsum(f"BTC->{options['layout']}", logits).astype(dtype, order="C")
    options["blank"] = int(rng.integers(-classes, classes))
    result = ops.ctc_decode(stored(logits, storage, device), **options)
    assert_same(result, reference.ctc_decode(logits, **options), **SUMS)


@on_devices
@pytest.mark.parametrize("alphabet", ["-AB", "AB-", "A-B"])
def test_doubles_and_the_first_step_survive(device, alphabet):
    logits = np.eye(3, dtype="f4")[[[alphabet.index(sign) for sign in path] for path in ("AA-ABB", "------")]]
    result = ops.ctc_decode(put(logits * np.float32(np.log(8)), device), blank=alphabet.index("-"))
    assert read(result, alphabet) == ["AAB", ""]
    assert get(result.scores).tolist() == pytest.approx([0.8, 0])


@on_devices
def test_agrees_with_pytorch(device):
    logits = needs.module("torch").from_numpy(np.random.default_rng(0).normal(size=(40, 4)).astype("f4"))
    best = logits.softmax(1).max(1)
    tokens, runs = best.indices.unique_consecutive(return_counts=True)
    result = ops.ctc_decode(put(logits.numpy()[None], device), blank=0)
    assert get(result.tokens)[0, : get(result.lengths)[0]].tolist() == tokens[tokens != 0].tolist()
    assert get(result.scores)[0] == pytest.approx(best.values[runs.cumsum(0) - runs][tokens != 0].mean().item())


def test_real_plates():
    session = onnxruntime.InferenceSession(needs.data("models/lprnet_batch4.onnx"))
    alphabet = needs.data("models/lprnet_chars.txt").read_text("utf-8").split()
    plates = [line.split("\t") for line in needs.data("plates/labels.tsv").read_text("utf-8").splitlines()]
    images = [cv2.imread(str(needs.data("plates") / name)) for name, _ in plates]
    inputs = ops.letterbox(images + images[:2], (24, 94), fit="stretch", mean=127.5, std=128).images
    logits = np.concatenate([session.run(None, {session.get_inputs()[0].name: x})[0] for x in np.split(inputs, 13)])
    texts = read(ops.ctc_decode(logits[:50], blank=-1, layout="BCT"), alphabet)
    assert sum(text == truth for text, (_, truth) in zip(texts, plates, strict=True)) == 47


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": np.zeros((4, 3), "f4")}, r"logits is float32\[4, 3\]; its shape must be \[B,T,C\]"),
        ({"logits": np.zeros((1, 4, 0), "f4")}, "needs a class"),
        ({"blank": 3}, "blank is 3; it must be an integer from -3 to 2"),
        ({"layout": "NTC"}, "layout is 'NTC'"),
    ],
)
def test_bad_arguments_are_named(change, message):
    with pytest.raises(CamloomError, match=message):
        ops.ctc_decode(**{"logits": np.zeros((1, 4, 3), "f4"), "blank": 0} | change)


@on_devices
def test_without_a_blank_no_class_is_dropped(device):
    logits = np.eye(3, dtype="f4")[[[0, 0, 2, 1]]]
    result = ops.ctc_decode(put(logits, device), blank=None)
    assert read(result, "ABC") == ["ACB"]
    assert_same(result, reference.ctc_decode(logits, blank=None), **SUMS)
