from dataclasses import replace

import numpy as np
import pytest
import rasterio
from PIL import Image
from rio_cogeo import cog_validate

import rsdehaze
from rsdehaze.io.opening import open_file
from rsdehaze.io.regrid import scene_on_grid
from rsdehaze.options import ReadOptions
from rsdehaze.scene.validity import FLAG_CLOUD
from tests.products import band_folder
from tests.support import NAMES, TRANSFORM, clear, clouded, cube, difference, hazy, invoke, moved, psnr, read, write
from tiling.grid import Window

SHAPE = (256, 512)


def halves(folder, left, right, overlap=0, names=("a.tif", "b.tif")):
    start = 250 - overlap
    return [
        write(folder / names[0], left[:, :, :250]),
        write(folder / names[1], right[:, :, start:], transform=moved(0, start)),
    ]


def step(result, truth, column=250):
    error = result.astype(float) - truth
    return np.abs(error[:, :, column : column + 2].mean((1, 2)) - error[:, :, column - 2 : column].mean((1, 2))).max()


def test_halves_of_a_clear_scene_give_it_back(tmp_path):
    rsdehaze.mosaic(halves(tmp_path, clear(SHAPE), clear(SHAPE)), tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as out:
        assert (out.transform, out.descriptions, out.scales[0]) == (TRANSFORM, NAMES, 1e-4)
        assert psnr(out.read(), clear(SHAPE)) > 55


@pytest.mark.parametrize("overlap", [0, 60])
def test_halves_of_a_hazy_scene_meet_with_no_step(tmp_path, overlap):
    rsdehaze.mosaic(halves(tmp_path, hazy(SHAPE), hazy(SHAPE), overlap), tmp_path / "out.tif", level="sr")
    result = read(tmp_path / "out.tif")
    assert psnr(result, clear(SHAPE)) > psnr(hazy(SHAPE), clear(SHAPE)) + 2
    assert (
        np.abs(
            np.diff((result.astype(float) - hazy(SHAPE)).mean(1) - (clear(SHAPE).astype(float) - hazy(SHAPE)).mean(1))
        ).max()
        < 25
    )


@pytest.mark.parametrize("overlap", [0, 60])
def test_scenes_of_other_days_are_levelled_where_they_meet(tmp_path, overlap):
    darker = (clear(SHAPE) * 0.85).clip(1).astype("uint16")
    sources = halves(tmp_path, clear(SHAPE), darker, overlap, ("20240501.tif", "20240601.tif"))
    rsdehaze.mosaic(sources, tmp_path / "out.tif")
    unlevelled = np.dstack([clear(SHAPE)[:, :, :250], darker[:, :, 250:]])
    assert step(read(tmp_path / "out.tif"), clear(SHAPE)) < step(unlevelled, clear(SHAPE)) / 8


def test_water_that_differs_from_place_to_place_meets_with_no_edge(tmp_path):
    calm = np.broadcast_to(np.array([500, 380, 150, 60])[:, None, None], (4, *SHAPE)).astype("uint16")
    streaked = (calm + 60 * (1 + np.sin(np.arange(SHAPE[0]) / 6))[:, None]).astype("uint16")
    sources = halves(tmp_path, calm, streaked, 100, ("20240501.tif", "20240601.tif"))
    rsdehaze.mosaic(sources, tmp_path / "out.tif", level="sr")
    assert np.abs(np.diff(read(tmp_path / "out.tif")[:, 32:-32].astype(int))).max() < 15  # a cut would give 60


def test_cloud_gives_way_clear_wins_over_corrected_and_the_side_layer_says_which(tmp_path):
    cloudy, hidden = clouded(clear(SHAPE))
    sources = [write(tmp_path / f"{n}.tif", values) for n, values in enumerate((hazy(SHAPE), cloudy, clear(SHAPE) + 5))]
    result = invoke("mosaic", *sources, tmp_path / "out.tif", "--level", "sr")
    scene, classes = read(tmp_path / "out.source.tif")
    assert (scene[hidden] == 3).all() and (scene[:, 420:] == 2).all() and not (scene == 1).any() and classes.max() < 2
    assert psnr(read(tmp_path / "out.tif"), clear(SHAPE)) > 50 and "0.0% is cloud" in result.output
    rsdehaze.mosaic(sources, tmp_path / "tiled.tif", level="sr", tile_size=128)
    assert difference(read(tmp_path / "tiled.tif"), read(tmp_path / "out.tif")) <= 2
    made = rsdehaze.mosaic(sources[1], tmp_path / "alone.tif")
    alone, marked = read(tmp_path / "alone.tif"), read(tmp_path / "alone.source.tif")[1] >= 2
    assert made["cloud_fraction"] >= hidden.mean() and np.array_equal(alone[:, marked], cloudy[:, marked])
    assert difference(alone[:, hidden], cloudy[:, hidden]) <= 1


def test_saturated_cloud_gives_way_or_else_is_marked(tmp_path):
    cloudy, patch = clear(SHAPE), np.s_[61:109, 99:150]
    cloudy[:, *patch] = np.array([16000, 15000, 14500, 13000])[:, None, None]
    sources = [write(tmp_path / "a.tif", cloudy), write(tmp_path / "b.tif", clear(SHAPE) + 5)]
    rsdehaze.mosaic(sources, tmp_path / "out.tif", level="sr")
    assert psnr(read(tmp_path / "out.tif"), clear(SHAPE)) > 50
    rsdehaze.mosaic(sources[0], tmp_path / "alone.tif", level="sr")
    assert (read(tmp_path / "alone.source.tif")[1, 64:104, 104:144] == 2).all()


def test_a_quality_band_is_not_interpolated_into_flags_that_exclude(tmp_path):
    land, water = 21824, 21952
    quality = np.where((np.indices((1, 200, 264)) // 10).sum(0) % 2, land, water).astype("uint16")
    stack, names = np.concatenate([clear(), quality]), (*NAMES, "QA_PIXEL")
    first = write(tmp_path / "a.tif", stack[:, :64, :64], names)
    second = write(tmp_path / "b.tif", stack, names, transform=moved(0.37, 0.29))
    rsdehaze.mosaic([first, second], tmp_path / "out.tif", level="sr")
    assert read(tmp_path / "out.tif")[:, 2:-2, 2:-2].all()


@pytest.mark.parametrize(
    ("dtype", "nodata"), [("int32", 2**31 - 1), ("float64", -9999.9), ("float64", np.finfo("float64").min)]
)
def test_gaps_get_a_nodata_value_that_float32_cannot_hold(tmp_path, dtype, nodata):
    values = clear((64, 64)).astype(dtype)
    first = write(tmp_path / "a.tif", values, nodata=nodata)
    second = write(tmp_path / "b.tif", values, nodata=nodata, transform=moved(64, 64))
    rsdehaze.mosaic([first, second], tmp_path / "out.tif", level="sr")
    result = read(tmp_path / "out.tif")
    assert (result[:, :64, 64:] == nodata).all() and psnr(result[:, :64, :64], values) > 45


def test_gaps_are_nodata_other_scales_are_converted_and_other_levels_refused(tmp_path):
    first = write(tmp_path / "a.tif", clear()[:, :100, :100])
    second = write(
        tmp_path / "b.tif", clear()[::-1, 100:, 150:] + 1000, NAMES[::-1], offset=-0.1, transform=moved(100, 150)
    )
    rsdehaze.mosaic([first, second], tmp_path / "out.tif", level="sr", cog=True)
    result = read(tmp_path / "out.tif")
    assert not result[:, :100, 100:].any() and psnr(result[:, 100:, 150:], clear()[:, 100:, 150:]) > 45
    top = write(tmp_path / "c.tif", clear() + 600, tags={"RSDEHAZE_LEVEL": "toa"})
    with pytest.raises(rsdehaze.RadiometryError, match="cannot be joined"):
        rsdehaze.mosaic([write(tmp_path / "d.tif", clear()), top], tmp_path / "mixed.tif")
    assert not (tmp_path / "mixed.tif").exists()


def test_a_composite_of_a_cube_is_the_mosaic_of_its_files(tmp_path):
    dates = clouded(clear(SHAPE))[0], hazy(SHAPE)
    rsdehaze.mosaic(
        [write(tmp_path / f"2024050{n + 1}.tif", one) for n, one in enumerate(dates)], tmp_path / "out.tif", level="sr"
    )
    lazy = rsdehaze.composite(cube(*dates).chunk(time=1, x=200), level="sr", tile_size=256)
    assert lazy.chunks and lazy.dims == ("band", "y", "x") and lazy.dtype == "uint16" and "time" not in lazy.coords
    assert difference(lazy.values, read(tmp_path / "out.tif")) <= 2
    assert np.array_equal(lazy.source, read(tmp_path / "out.source.tif")[0] - 1)
    assert difference(rsdehaze.composite(cube(*dates).to_dataset("band"), level="sr").B02.values, lazy.values[0]) <= 2


def test_render_writes_a_cog_a_png_and_a_jpeg_with_nodata_out_of_the_way(tmp_path):
    values = clear((600, 600))
    values[:, :50] = 0
    source = write(tmp_path / "in.tif", values, nodata=0)
    for name in ("out.tif", "out.png", "out.jpg"):
        assert invoke("render", source, tmp_path / name).exit_code == 0
    with rasterio.open(tmp_path / "out.tif") as out:
        assert [colour.name for colour in out.colorinterp] == ["red", "green", "blue", "alpha"]
        assert out.transform == TRANSFORM and cog_validate(tmp_path / "out.tif")[0]
        picture = out.read()
    assert not picture[3, :50].any() and picture[3, 50:].all() and 70 < picture[:3, 50:].mean() < 170
    assert np.corrcoef(picture[0, 50:].ravel(), values[2, 50:].ravel())[0, 1] > 0.95
    assert np.array_equal(np.moveaxis(np.array(Image.open(tmp_path / "out.png")), 2, 0), picture)
    assert psnr(np.moveaxis(np.array(Image.open(tmp_path / "out.jpg")), 2, 0), picture[:3], 255) > 30
    assert "overwrite" in invoke("render", source, tmp_path / "out.png").output


def test_render_shows_saturated_pixels_unless_they_are_masked(tmp_path):
    values, mask = clear(), np.ones((200, 264), bool)
    values[:, :20], mask[:10] = 65535, False
    rsdehaze.render(write(tmp_path / "in.tif", values, mask=mask), tmp_path / "out.png")
    picture = read(tmp_path / "out.png")
    assert np.array_equal(picture[3] > 0, mask) and (picture[:, 10:20] == 255).all()


def test_render_does_not_replace_a_band_of_a_scene_that_gives_its_stretch(hazy_file, tmp_path):
    folder = band_folder(tmp_path / "bands", size=64)
    with pytest.raises(rsdehaze.TargetError, match="is an input"):
        rsdehaze.render(hazy_file, folder / "B02.tif", stretch_from=folder, overwrite=True)


def test_render_takes_the_sky_s_blue_out_and_can_share_a_stretch(tmp_path):
    sky = np.array([650, 410, 225, 100], "uint16")[:, None, None]
    surface, top = (
        write(tmp_path / "sr.tif", clear()),
        write(tmp_path / "toa.tif", clear() + sky, tags={"RSDEHAZE_LEVEL": "toa"}),
    )
    own = rsdehaze.render(surface, tmp_path / "sr.png")
    rsdehaze.render(top, tmp_path / "toa.png")
    assert np.abs(read(tmp_path / "toa.png").mean((1, 2)) - read(tmp_path / "sr.png").mean((1, 2))).max() < 10
    bright = write(tmp_path / "bright.tif", clear() * 2)
    assert (
        rsdehaze.render(bright, tmp_path / "a.png")
        != own
        == rsdehaze.render(bright, tmp_path / "b.png", stretch_from=surface)
    )


@pytest.mark.parametrize("shift", [16, 16.3])
def test_a_product_s_cloud_flags_move_with_its_scene_to_another_grid(tmp_path, shift):
    scl = np.full((1, 64, 64), 4, "uint16")
    scl[:, :, 32:] = 9
    source = write(tmp_path / "in.tif", np.concatenate([clear((64, 64)), scl]), (*NAMES, "SCL"))
    with open_file(source, ReadOptions(select=NAMES)) as scene:
        wanted = replace(scene.header, grid=replace(scene.grid, transform=moved(0, shift)))
        flags = scene_on_grid(scene, wanted).read(Window(0, 0, 64, 64)).flags
    assert (flags[:, 16:48] == FLAG_CLOUD).all() and not flags[:, :16].any() and not flags[:, 48:].any()


def test_a_mosaic_passes_on_what_was_doubtful_about_a_scene(tmp_path):
    sources = halves(tmp_path, clear(SHAPE), clear(SHAPE))
    write(tmp_path / "mask.tif", np.zeros((1, *SHAPE), "uint8"), None, nodata=None)
    result = invoke("mosaic", *sources, tmp_path / "out.tif", "--mask", tmp_path / "mask.tif")
    assert "b.tif: Every pixel is excluded" in result.output
