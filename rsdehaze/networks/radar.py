"""Radar as the planes that a network sees."""

from torch import Tensor

from rsdehaze.ops.filters import fill_all

# From below the noise of Sentinel-1 to bright ground.
BLACK_DB, WHITE_DB = -30.0, 0.0


def radar_planes(decibels: Tensor, black: float = BLACK_DB, white: float = WHITE_DB) -> Tensor:
    """(band, row, column) backscatter from 0 at `black` to 1 at `white`. Gaps, which are NaN, are filled smoothly."""
    planes = ((decibels - black) / (white - black)).clamp_(0, 1)
    if (missing := planes.isnan()).any():
        return fill_all(planes.nan_to_num_(0), (~missing).float(), planes.new_tensor(0.5))
    return planes
