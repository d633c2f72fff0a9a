"""One function per ONNX operator, grouped by subject. Importing a file registers its operators.

A function reads its node, emits plain torch calls through the builder and returns the results. It raises `Refusal` for
a form that it lacks. What it emits must not read a tensor's data on the host, copy to the device, or branch on the
batch size. Only findings.py reads data.
"""

from camloom.engine.backends.torch.lowering.operators import (  # noqa: F401
    activations,
    elementwise,
    findings,
    indexing,
    norms,
    pooling,
    products,
    recurrent,
    reductions,
    resize,
    sampling,
    shapes,
    sources,
)
