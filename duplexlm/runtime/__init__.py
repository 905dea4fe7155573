"""Run a step fast: on ONNX Runtime or as a CUDA graph, for many streams at once."""
