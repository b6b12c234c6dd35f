"""Colour spaces. Images are (channel, ...), and RGB runs from 0 to 1."""

import torch
from torch import Tensor

# ITU-R BT.601, as OpenCV and MATLAB make grey.
LUMA = (0.299, 0.587, 0.114)
# Linear sRGB to CIE XYZ, and the white of daylight D65.
XYZ_FROM_RGB = ((0.412453, 0.357580, 0.180423), (0.212671, 0.715160, 0.072169), (0.019334, 0.119193, 0.950227))
D65 = (0.95047, 1.0, 1.08883)
# CIELAB's cube root becomes a straight line below the cube of this.
LAB_KNEE = 6 / 29


def encode_srgb(light: Tensor) -> Tensor:
    return torch.where(light > 0.0031308, 1.055 * light.clamp_min(0.0031308) ** (1 / 2.4) - 0.055, 12.92 * light)


def decode_srgb(encoded: Tensor) -> Tensor:
    return torch.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


def luma(rgb: Tensor) -> Tensor:
    return LUMA[0] * rgb[0] + LUMA[1] * rgb[1] + LUMA[2] * rgb[2]


def lab(light: Tensor) -> Tensor:
    """CIELAB from linear sRGB."""
    xyz = torch.tensordot(light.new_tensor(XYZ_FROM_RGB) / light.new_tensor(D65)[:, None], light, 1)
    x, y, z = torch.where(xyz > LAB_KNEE**3, xyz.clamp_min(LAB_KNEE**3) ** (1 / 3), xyz / (3 * LAB_KNEE**2) + 4 / 29)
    return torch.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)])
