"""The TensorRT back end, for TensorRT 10 and 11 and TensorRT-RTX. docs/tensorrt.md says how far it was tested."""
