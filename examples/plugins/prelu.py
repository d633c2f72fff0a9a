"""What the plugin in prelu.cu should do. The layer has the plugin's name, and its weight has the field's.

nvcc -shared -Xcompiler -fPIC -I$TENSORRT examples/plugins/prelu.cu -o libprelu.so
camloom check libprelu.so --like examples/plugins/prelu.py --include $TENSORRT --input 2,8,5,5 --set slope=8
"""

import numpy as np

import camloom


@camloom.layer(name="PReLU_TRT")
def prelu(x: np.ndarray, *, slope: np.ndarray) -> np.ndarray:
    return np.where(x > 0, x, x * slope.reshape(-1, *[1] * (x.ndim - 2)))
