"""Rebuilds Minivision's MiniFASNet as ONNX. Its checkpoint has only weights, whose names and shapes tell the rest."""

import itertools

import numpy as np
from onnx import ModelProto

from export.makers.checkpoint import read_weights
from export.makers.writer import NetworkWriter

SIDE = 80
_STAGES = (("conv_23", "conv_3"), ("conv_34", "conv_4"), ("conv_45", "conv_5"))  # one that halves, then residual ones
_NORM_EPSILON = 1e-5
_LANES = 8


def read_minifasnet(file: bytes) -> ModelProto:
    """From BGR pixels, 0 to 255, to a logit for each class."""
    return _MiniFasNet(file).model()


class _MiniFasNet:
    def __init__(self, file: bytes) -> None:
        self._weights = {name.removeprefix("module."): values for name, values in read_weights(file).items()}
        self._writer = NetworkWriter()

    def model(self) -> ModelProto:
        add, weights = self._writer.add, self._weights
        x = self._block(self._block("picture", "conv1", stride=2), "conv2_dw")
        for halving, residuals in _STAGES:
            x = self._bottleneck(x, halving, stride=2)
            names = (f"{residuals}.model.{number}" for number in itertools.count())
            for name in itertools.takewhile(lambda name: f"{name}.conv.conv.weight" in weights, names):
                x = add("Add", x, self._excited(self._bottleneck(x, name), name))
        x = add("Flatten", self._block(self._block(x, "conv_6_sep"), "conv_6_dw", padded=False))
        scale, shift = self._norm("bn")
        classes = weights["prob.weight"]
        logits = add("Gemm", x, (classes * scale @ weights["linear.weight"]).T, classes @ shift)
        return self._writer.model("picture", SIDE, logits, len(classes))

    def _bottleneck(self, x: str, name: str, stride: int = 1) -> str:
        self._widen(name)
        return self._block(self._block(self._block(x, f"{name}.conv"), f"{name}.conv_dw", stride), f"{name}.project")

    def _widen(self, bottleneck: str) -> None:
        """Pruning left odd widths, such as 103, for which ONNX Runtime has no quick kernels. So add blank channels."""
        for name, values in self._weights.items():
            is_inner = name.startswith((f"{bottleneck}.conv.", f"{bottleneck}.conv_dw.")) and values.ndim
            if is_inner or name == f"{bottleneck}.project.conv.weight":
                padding, axis = [(0, 0)] * values.ndim, 0 if is_inner else 1
                padding[axis] = 0, -values.shape[axis] % _LANES
                self._weights[name] = np.pad(values, padding)

    def _excited(self, x: str, name: str) -> str:
        """Squeeze and excitation, in the blocks that have it."""
        if f"{name}.se_module.fc1.weight" not in self._weights:
            return x
        add = self._writer.add
        squeezed = add(
            "Relu", self._conv(add("GlobalAveragePool", x), f"{name}.se_module.fc1", f"{name}.se_module.bn1")
        )
        return add("Mul", x, add("Sigmoid", self._conv(squeezed, f"{name}.se_module.fc2", f"{name}.se_module.bn2")))

    def _block(self, x: str, name: str, stride: int = 1, *, padded: bool = True) -> str:
        x = self._conv(x, f"{name}.conv", f"{name}.bn", stride, padded=padded)
        slopes = self._weights.get(f"{name}.prelu.weight")
        return x if slopes is None else self._writer.add("PRelu", x, slopes[:, None, None])

    def _conv(self, x: str, name: str, norm: str, stride: int = 1, *, padded: bool = True) -> str:
        kernel, (scale, shift) = self._weights[f"{name}.weight"], self._norm(norm)
        outputs, inputs, size, _ = kernel.shape
        options = {"strides": [stride] * 2, "pads": [size // 2 * padded] * 4, "group": outputs if inputs == 1 else 1}
        return self._writer.add("Conv", x, kernel * scale[:, None, None, None], shift, **options)

    def _norm(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A batch norm as a scale and a shift."""
        parts = ("weight", "bias", "running_mean", "running_var")
        gain, shift, mean, variance = (self._weights[f"{name}.{part}"].astype(np.float64) for part in parts)
        scale = gain / np.sqrt(variance + _NORM_EPSILON)
        return scale, shift - mean * scale
