"""A plate reader that was exported at a fixed batch, with CTC decoding inside an engine for any batch up to 32.

python examples/layers/plates.py lprnet.onnx characters.txt PLATE.jpg...
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import camloom
from camloom import layers, ops

model, characters, *paths = sys.argv[1:]
alphabet = Path(characters).read_text(encoding="utf-8-sig").split()

net = camloom.Network(model)
net.output(layers.ctc_decode(net.outputs.pop("output"), blank=-1, layout="BCT"))

with camloom.Engine.build(net, batch=(1, 8, 32), compile=False) as engine:
    for start in range(0, len(paths), 32):
        plates = [np.asarray(Image.open(path).convert("RGB")) for path in paths[start : start + 32]]
        batch = ops.letterbox(plates, (24, 94), fit="stretch", color="bgr", mean=127.5, std=128)
        read = engine.run({"input": batch.images})
        for tokens, length in zip(read["tokens"], read["lengths"], strict=True):
            print("".join(alphabet[token] for token in tokens[:length]))
