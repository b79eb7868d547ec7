"""Turns trained networks into bundles and TensorRT engines."""

import edge  # noqa: F401 (turns ONNX Runtime's telemetry off before any module here loads it)
