import base64
import io
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

import rsdehaze
from rsdehaze.methods.baselines.priors import HeDarkChannel
from rsdehaze.report import charts
from rsdehaze.report.gather import Recorder, Tally
from rsdehaze.run import run_tile
from tests.support import clear, fitted, hazy, read, veiled, write
from tiling.grid import Window, split


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.images = [], "", {}
        self.feed(re.sub("<style>.*?</style>", "", html, flags=re.DOTALL))
        assert not re.search(r"\b(nan|inf)\b", " ".join(own.get("d", "") for _, own in self.tags) + self.text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, own := dict(attributes)))
        if tag == "img":
            self.images[own["alt"]] = Image.open(io.BytesIO(base64.b64decode(own["src"].split(",")[1])))

    def handle_data(self, data):
        self.text += data


def reported(folder, values, method="dcp", options=None, **stored):
    source = write(folder / "in.tif", values, **stored)
    report = rsdehaze.dehaze_file(source, folder / "out.tif", method, overwrite=True, **(options or {}))
    return report, Page((folder / "out.report.html").read_text("utf-8"))


def test_the_page_is_self_contained_and_has_every_part(tmp_path):
    _, page = reported(tmp_path, hazy(), "physnet", {"reference": write(tmp_path / "clear.tif", clear())})
    maps = {f"Map: {name}" for name in ("Haze", "Uncertainty", "SAM before", "SAM after")}
    assert set(page.images) == {"The scene before", "The scene after", "Before, in detail", "After, in detail", *maps}
    assert all(own[key].startswith("data:") for _, own in page.tags for key in ("src", "href") if key in own)
    assert [tag for tag, _ in page.tags].count("svg") == 1 + 4 + 4
    assert "closer to the reference than the input" in page.text
    before, after = (np.mean(page.images[f"The scene {when}"]) for when in ("before", "after"))
    assert after < before - 10  # on stretches of their own, the two would be equally bright


def test_change_is_not_called_quality_and_enhancement_is_flagged(tmp_path, monkeypatch):
    monkeypatch.setattr(HeDarkChannel, "radiometric", False)
    for method, flagged in (("dcp", False), ("dcp-he", True)):
        _, page = reported(tmp_path, hazy(), method)
        assert "not quality" in page.text and "quality" not in page.text.lower().replace("not quality", "")
        assert ("not radiometric" in page.text) == ("Estimated by dcp" in page.text) == flagged


def test_a_reference_that_guided_the_method_is_not_called_quality(hazy_file, tmp_path):
    reference = write(tmp_path / "clear.tif", clear())
    circular = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", "match", guide=reference, reference=reference)
    assert circular["metrics"]["kind"] == "circular" and "quality" not in circular["metrics"]
    for text in (Page(circular.html()).text, circular.summary()):
        assert "own guide" in text and "quality" not in text.lower().replace("not quality", "")


def test_names_and_paths_stay_text(tmp_path):
    name, folder = '<script>alert("{{ 7*7 }}")</script>', tmp_path / "<script>"
    folder.mkdir()
    report, page = reported(folder, hazy(), names=(name, "b", "c", "d"))
    for shown in (page, Page(report._repr_html_())):
        assert "script" not in dict(shown.tags) and name in shown.text and str(folder) in shown.text


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (4, 1, 1), (2, 2, 5), (1, 70, 70), (3, 1, 3000), (3, 3000, 2), (224, 40, 40)]
)
def test_any_shape_and_band_count_has_a_page(tmp_path, shape):
    values = np.random.default_rng(0).integers(900, 3000, shape, "uint16")
    reference = write(tmp_path / "clear.tif", values - 500, names=None)
    report, page = reported(tmp_path, values, options={"reference": reference}, names=None)
    assert {"The scene after", "After, in detail", "Map: Haze"} <= set(page.images)
    assert (
        len(report.preview.before) == min(shape[0], 6) and len(report["metrics"]["mean_spectra"]["after"]) == shape[0]
    )


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("odd", [np.nan, np.inf, 1e30, -1e30, 1e-42, 0])
@pytest.mark.parametrize("constant", [False, True])
def test_odd_values_and_constant_scenes_have_a_page(tmp_path, odd, constant):
    values = np.full((4, 24, 24), 0.2, "float32") if constant else hazy((24, 24)).astype("float32") / 1e4
    values[:, 5, 5:9] = odd
    reference = write(tmp_path / "clear.tif", values[:, ::-1], scale=None)
    _, page = reported(tmp_path, values, options={"reference": reference}, scale=None)
    assert "The scene after" in page.images and "Histograms" in page.text


def test_a_scene_of_nothing_says_so(tmp_path):
    _, page = reported(tmp_path, np.zeros((4, 30, 30), "uint16"), nodata=0)
    assert not page.images and "Nothing to measure" in page.text


def test_invalid_pixels_are_black_in_pictures_and_blank_in_maps(tmp_path):
    values = hazy((96, 96))
    values[:, :20] = 65535
    _, page = reported(tmp_path, values, nodata=65535)
    picture, opacity = (
        np.array(page.images["The scene before"]),
        np.array(page.images["Map: Haze"].convert("RGBA"))[..., 3],
    )
    assert not picture[:20].any() and picture[20:].any(2).all() and not opacity[:20].any() and opacity[20:].all()


def test_a_report_displays_in_a_notebook_with_or_without_pictures(tmp_path):
    report, _ = reported(tmp_path, hazy())
    live, loaded = (Page(one._repr_html_()) for one in (report, rsdehaze.Report.load(tmp_path / "out.report.json")))
    assert live.images and not loaded.images and "Mean spectra" in loaded.text and "What changed" in loaded.text
    assert not {"html", "body"} & set(dict(live.tags))


def test_the_detail_shows_the_output_itself_where_haze_was_corrected(tmp_path):
    values = veiled(clear((192, 900)), np.linspace(-1.5, 0.5, 900).clip(0))
    report, _ = reported(tmp_path, values, options={"tile_size": 320})
    detail = report.preview.detail
    assert detail.window.right == 900 and (detail.before - detail.after)[0].max() > 0.02
    assert np.allclose(detail.after, read(tmp_path / "out.tif")[:, *detail.window.slices] / 1e4)
    assert np.allclose(report.preview.before, values[:, ::2, ::2] / 1e4)
    means = report["metrics"]["mean_spectra"]
    assert means["after"] == pytest.approx(read(tmp_path / "out.tif").mean((1, 2)) / 1e4, rel=1e-4)


def test_a_region_is_gathered_alike_in_any_tiles_and_across_processes(tmp_path):
    values, region, results = hazy((150, 900)), Window(13, 27, 141, 870), []
    plan = fitted(write(tmp_path / "in.tif", values), method="dcp")
    recorder = pickle.loads(pickle.dumps(Recorder.of(plan, region, None, pictures=True)))
    for size in ((128, 900), (127, 211)):
        results.append(Tally(recorder))
        for core in reversed(list(split(region, size))):
            results[-1].add(core, *pickle.loads(pickle.dumps(run_tile(plan, [recorder], "cpu", core))))
    whole, tiled = (tally.preview() for tally in results)
    assert np.allclose(tiled.before, values[:, *region.slices][:, ::2, ::2] / 1e4)
    assert np.allclose(whole.angles, tiled.angles, atol=0.1) and np.allclose(whole.amount, tiled.amount, atol=1e-3)
    assert results[1].metrics()["change"]["scene"]["pixels"] == region.area


@given(
    arrays("float32", array_shapes(min_dims=2, max_dims=2), elements=st.floats(width=32)), st.sampled_from([0, 1e-4])
)
def test_charts_of_any_values_stay_in_their_frame(image, quantum):
    for chart in (charts.histogram("", {"after": image}, quantum), charts.scatter("", image, {"after": image[::-1]})):
        assert (chart is None) or np.isfinite(image).any()
        for _, path in chart.paths if chart else []:
            numbers = [float(number) for number in re.split("M|h0| ", path) if number]
            assert all(0 <= number <= chart.width for number in numbers)
