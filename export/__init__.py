"""Turns trained networks into bundles and TensorRT engines."""
