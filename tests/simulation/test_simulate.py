import numpy as np
import pytest

import rsdehaze
from rsdehaze.simulation.atmosphere import KINDS
from tests.support import clear, difference, invoke, read, write


def simulated(folder, values, *kinds, names=("B02", "B03", "B04", "B08"), **options):
    rsdehaze.simulate(
        write(folder / "in.tif", values, names, nodata=0), folder / "out.tif", kinds, overwrite=True, **options
    )
    return read(folder / "out.tif")


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_brightens_dark_ground_the_same_in_any_tiles(tmp_path, kind):
    ground = clear((400, 450))
    ground[:, :10] = 0
    whole = simulated(tmp_path, ground, kind, patchy=False)
    dark = (ground[0] > 0) & (ground[0] < 400)
    assert whole[0][dark].mean() > ground[0][dark].mean() + 20 and np.array_equal(whole == 0, ground == 0)
    assert difference(simulated(tmp_path, ground, kind, patchy=False, tile_size=128), whole) <= 2


def test_the_seed_decides_and_amount_zero_changes_nothing(tmp_path):
    first = simulated(tmp_path, clear(), seed=3)
    assert np.array_equal(first, simulated(tmp_path, clear(), seed=3))
    assert not np.array_equal(first, simulated(tmp_path, clear(), seed=4))
    assert np.array_equal(simulated(tmp_path, clear(), amount=0), clear())


def test_smoke_is_blue_and_only_high_cloud_shows_in_the_cirrus_band(tmp_path):
    ground, names = np.full((4, 64, 64), 30, "uint16"), ("blue", "red", "cirrus", "swir22")
    ground[0], ground[1] = 700, 250
    smoke, cirrus = (
        (simulated(tmp_path, ground, kind, names=names, patchy=False).astype(float) - ground).mean((1, 2))
        for kind in ("smoke", "cirrus")
    )
    assert smoke[0] > 2 * smoke[3] and smoke[2] < 0.1 * smoke[0] and cirrus[2] > 0.2 * cirrus[0]


def test_the_command_names_an_unknown_kind(hazy_file, tmp_path):
    assert "no kind of haze 'smog'" in invoke("simulate", hazy_file, tmp_path / "x.tif", "--kind", "smog").output
    assert invoke("simulate", hazy_file, tmp_path / "x.tif", "--kind", "dust").exit_code == 0
