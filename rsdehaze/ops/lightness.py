"""Changing the CIE L* of sRGB pictures (red, green, blue from 0 to 1) while a* and b* stay."""

import torch
from torch import Tensor

# Linear sRGB to XYZ, each row divided by the D65 white.
TO_XYZ = ((0.433953, 0.376219, 0.189828), (0.212671, 0.715160, 0.072169), (0.017758, 0.109477, 0.872765))
FROM_XYZ = torch.linalg.inv(torch.tensor(TO_XYZ, dtype=torch.float64)).tolist()
# Below this, CIELAB's cube root gives way to a straight line.
KNEE = 6 / 29


def _compressed(picture: Tensor, rows: slice) -> Tensor:
    linear = torch.where(picture > 0.04045, ((picture + 0.055) / 1.055) ** 2.4, picture / 12.92)
    xyz = torch.tensordot(picture.new_tensor(TO_XYZ[rows]), linear, 1)
    return torch.where(xyz > KNEE**3, xyz ** (1 / 3), xyz / (3 * KNEE**2) + 4 / 29)


def lightness(picture: Tensor) -> Tensor:
    """L* / 100, as one plane."""
    return 1.16 * _compressed(picture, slice(1, 2)) - 0.16


def with_lightness(picture: Tensor, target: Tensor) -> Tensor:
    compressed = _compressed(picture, slice(None))
    compressed = compressed + ((target + 0.16) / 1.16 - compressed[1])
    xyz = torch.where(compressed > KNEE, compressed**3, (compressed - 4 / 29) * (3 * KNEE**2))
    linear = torch.tensordot(picture.new_tensor(FROM_XYZ), xyz, 1).clamp_(0, 1)
    return torch.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, linear * 12.92)
