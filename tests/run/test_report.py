import json

import numpy as np
import pytest
import rasterio
import torch

import rsdehaze
from rsdehaze.errors import MethodError, SourceError
from rsdehaze.evaluation.metrics.spectral import spectral_scores, spectral_sums
from tests.support import NAMES, TRANSFORM, clear, hazy, moved, read, veiled, write


def plain_scores(result, truth):
    result, truth = (image.reshape(len(image), -1).astype(float) for image in (result, truth))
    cosine = (result * truth).sum(0) / np.linalg.norm(result, axis=0) / np.linalg.norm(truth, axis=0)
    ergas = 100 * np.sqrt((((result - truth) ** 2).mean(1) / truth.mean(1) ** 2).mean())
    return pytest.approx((np.degrees(np.arccos(cosine.clip(-1, 1))).mean(), ergas), rel=1e-4)


def pair(scores):
    return scores["sam"], scores["ergas"]


def test_a_uniform_error_of_a_tenth_is_ergas_10_and_a_black_pixel_is_left_out_of_sam():
    truth = torch.ones(3, 4, 4)
    assert pair(spectral_scores(spectral_sums(truth * 1.1, truth), "abc")) == pytest.approx((0, 10), abs=1e-4)
    result = truth.clone()
    result[:, 0, 0] = 0
    assert spectral_scores(spectral_sums(result, truth), "abc")["sam"] == 0


@pytest.mark.parametrize("tile_size", [64, 512])
def test_the_report_measures_quality_and_change(hazy_file, tmp_path, tile_size):
    reference = write(tmp_path / "clear.tif", clear()[::-1] + 1000, names=NAMES[::-1], offset=-0.1)
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", reference=reference, tile_size=tile_size)
    metrics, result = report["metrics"], read(tmp_path / "out.tif")
    assert json.loads((tmp_path / "out.report.json").read_text()) == dict(report)
    assert (report["format_version"], metrics["kind"]) == (1, "quality")
    assert pair(metrics["quality"]["before"]) == plain_scores(hazy(), clear())
    assert pair(metrics["quality"]["after"]) == plain_scores(result, clear())
    assert pair(metrics["change"]["scene"]) == plain_scores(result, hazy())


def test_without_a_reference_the_report_says_change_and_shows_harm_to_clear_ground(tmp_path):
    source = write(tmp_path / "in.tif", clear())
    gentle, textbook = (rsdehaze.dehaze_file(source, tmp_path / f"{name}.tif", name) for name in ("dcp", "dcp-he"))
    assert gentle["metrics"]["kind"] == "change" and "quality" not in gentle["metrics"]
    assert "Change from the input" in gentle.summary()
    assert gentle["metrics"]["change"]["haze_free"]["ergas"] < 1 < textbook["metrics"]["change"]["haze_free"]["ergas"]


def test_a_scene_of_nothing_gives_a_valid_report(tmp_path):
    source = write(tmp_path / "in.tif", np.full((4, 20, 20), np.nan, "float32"), nodata=np.nan)
    rsdehaze.dehaze_file(source, tmp_path / "out.tif", layers=True)
    report = json.loads((tmp_path / "out.report.json").read_text(), parse_constant=pytest.fail)
    assert report["metrics"]["change"]["scene"]["sam"] is None and np.isnan(read(tmp_path / "out.tif")).all()


def test_a_reference_on_another_grid_is_aligned_or_refused(hazy_file, tmp_path):
    shifted = write(tmp_path / "part.tif", clear()[:, 20:, 30:], transform=moved(20, 30))
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp", reference=shifted)
    assert pair(report["metrics"]["quality"]["before"]) == plain_scores(hazy()[:, 20:, 30:], clear()[:, 20:, 30:])
    far = write(tmp_path / "far.tif", clear(), transform=moved(0, 9000))
    with pytest.raises(SourceError, match="does not overlap"):
        rsdehaze.dehaze_file(hazy_file, tmp_path / "other.tif", reference=far)


def test_a_newer_report_format_is_refused(tmp_path):
    (tmp_path / "x.json").write_text('{"format_version": 99}')
    with pytest.raises(SourceError, match="newer rsdehaze"):
        rsdehaze.Report.load(tmp_path / "x.json")


@pytest.mark.parametrize("method", ["dcp", "physnet"])
def test_layers_describe_what_was_done(tmp_path, method):
    source = veiled(clear((128, 768)), np.linspace(-0.8, 0.6, 768).clip(0))
    source[:, :5] = 0
    rsdehaze.dehaze_file(
        write(tmp_path / "in.tif", source, nodata=0), tmp_path / "out.tif", method, layers=True, tile_size=256
    )
    with rasterio.open(tmp_path / "out.layers.tif") as side:
        assert side.transform == TRANSFORM and side.descriptions[:4] == (
            "haze",
            "uncertainty",
            "class",
            "transmission B02",
        )
        haze, uncertainty, classes, blue = side.read()[:4]
    clear_pixels = classes == 0
    assert np.isnan(haze[:5]).all() and clear_pixels.any() and (classes[5:, -50:] == 1).all()
    assert np.array_equal(read(tmp_path / "out.tif")[:, clear_pixels], source[:, clear_pixels])
    assert haze[5:, -50:].mean() > 0.2 > haze[5:, :50].mean() and blue[5:, -50:].mean() < 0.8
    assert method == "dcp" or uncertainty[5:, -50:].mean() > uncertainty[5:, :50].mean() > 0


def test_layers_are_refused_for_a_method_that_has_none(hazy_file, tmp_path):
    with pytest.raises(MethodError, match="no haze layers"):
        rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "dcp-he", layers=True)
