from dataclasses import dataclass, replace

import numpy as np
import pytest
from rasterio.crs import CRS
from rasterio.transform import Affine
from rasterio.warp import calculate_default_transform

from rsdehaze.io import regrid as aligned
from rsdehaze.scene.grid import Grid
from rsdehaze.scene.header import BandHeader, Header
from tests.support import TRANSFORM, clear, moved
from tiling.grid import Window

GRID = Grid((200, 264), CRS.from_epsg(32633), TRANSFORM)
HEADER = Header("memory", GRID, np.dtype("uint16"), (BandHeader(),) * 4, 7)


@dataclass
class InMemory:
    values: np.ndarray
    header: Header = HEADER

    def read(self, window):
        return self.values[:, *window.slices], None


def test_nodata_in_one_band_stays_there_and_spreads_into_no_value():
    values = np.full((4, 200, 264), 500, "uint16")
    values[1, 20:40, 20:40] = 7
    warped = aligned.on_grid(InMemory(values), replace(HEADER, grid=replace(GRID, transform=moved(0.3, 0.3)))).read(
        Window(0, 0, 64, 64)
    )[0]
    # Every pixel that overlaps the gap is lost, and no other.
    assert np.isnan(warped[1, 19:40, 19:40]).all() and np.isnan(warped).sum() == 21 * 21
    assert warped[~np.isnan(warped)] == pytest.approx(500)


@pytest.mark.parametrize("coarser", [0.5, 1, 3])
def test_another_projection_does_not_depend_on_the_pieces(monkeypatch, coarser):
    corner = calculate_default_transform(GRID.crs, "EPSG:32632", 264, 200, *GRID.bounds)[0]
    transform = Affine(10 * coarser, 0, corner.c, 0, -10 * coarser, corner.f)
    grid = replace(HEADER, grid=Grid((120, 120), CRS.from_epsg(32632), transform))
    source, window = aligned.on_grid(InMemory(clear()), grid), Window.whole(grid.shape)
    whole = source.read(window)[0]
    monkeypatch.setattr(aligned, "PIECE_VALUES", 4 * int(50 * max(1, coarser)) ** 2)
    assert 0.3 < np.isfinite(whole).mean() < 1
    np.testing.assert_allclose(source.read(window)[0], whole, atol=1)
