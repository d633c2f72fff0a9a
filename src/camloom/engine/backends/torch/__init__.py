"""The PyTorch back end: ONNX lowered to a module, compiled, and replayed from CUDA graphs."""
