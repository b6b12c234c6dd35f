"""Colour spaces. Images are (channel, ...), and RGB runs from 0 to 1."""

import numpy as np
import torch
from torch import Tensor

# ITU-R BT.601, as OpenCV and MATLAB make grey.
LUMA = (0.299, 0.587, 0.114)
# Linear sRGB to CIE XYZ, and the white of daylight D65.
XYZ_FROM_RGB = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
D65 = (0.95047, 1.0, 1.08883)
# CIELAB's cube root becomes a straight line below the cube of this.
LAB_KNEE = 6 / 29
_TO_XYZ = np.array(XYZ_FROM_RGB) / np.array(D65)[:, None]
_FROM_XYZ = np.linalg.inv(_TO_XYZ)


def _root_above(values: Tensor, knee: float, exponent: float) -> Tensor:
    """max(values, knee) ** exponent, five times as fast on a CPU as torch's own power."""
    return values.clamp_min(knee).log2_().mul_(exponent).exp2_()


def encode_srgb(light: Tensor) -> Tensor:
    # Each piece is the lesser one on its own side of the knee, and a minimum is quicker than a choice.
    return torch.minimum(_root_above(light, 0.0031308, 1 / 2.4).mul_(1.055).sub_(0.055), 12.92 * light)


def decode_srgb(encoded: Tensor) -> Tensor:
    return torch.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


def luma(rgb: Tensor) -> Tensor:
    return LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]


def _compressed(light: Tensor, rows: slice = slice(None)) -> Tensor:
    xyz = torch.tensordot(light.new_tensor(_TO_XYZ[rows]), light, 1)
    return torch.minimum(_root_above(xyz, LAB_KNEE**3, 1 / 3), xyz.div_(3 * LAB_KNEE**2).add_(4 / 29))


def lab(light: Tensor) -> Tensor:
    """CIELAB from linear sRGB."""
    x, y, z = _compressed(light)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def lightness(picture: Tensor) -> Tensor:
    """L* / 100 of encoded sRGB, as one plane."""
    return 1.16 * _compressed(decode_srgb(picture), slice(1, 2)) - 0.16


def with_lightness(picture: Tensor, target: Tensor) -> Tensor:
    """The picture with another `lightness`, and the same a* and b*."""
    compressed = _compressed(decode_srgb(picture))
    compressed = compressed + ((target + 0.16) / 1.16 - compressed[1])
    xyz = torch.where(compressed > LAB_KNEE, compressed**3, (compressed - 4 / 29) * (3 * LAB_KNEE**2))
    return encode_srgb(torch.tensordot(picture.new_tensor(_FROM_XYZ), xyz, 1).clamp_(0, 1))
