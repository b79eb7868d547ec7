"""ONNX surgery: from the networks that people bring to the graphs that a bundle holds."""
