"""LPIPS and FID, with random weights in place of the pretrained ones."""

import json
import sys

import huggingface_hub
import numpy as np
import pytest
import scipy.linalg
import torch
from safetensors.torch import save_file
from torch import nn

from rsdehaze import RsdehazeError, benchmark, compare
from rsdehaze.evaluation.metrics import fid, lpips
from rsdehaze.evaluation.metrics.pretrained import lpips_calibration
from tests.support import clear, hazy, invoke, picture, veiled, write

WIDTHS = (4, 6, 8, 8, 8)
RGB = {"names": ("red", "green", "blue"), "scale": None}


@pytest.fixture
def vgg(tmp_path, monkeypatch):
    """VGG-16's layers, but narrow, saved as the hub has them; and the weights of its channels."""
    torch.manual_seed(0)
    layers, channels = [], 3
    for depth, width in zip((2, 2, 3, 3, 3), WIDTHS, strict=True):
        for _ in range(depth):
            layers += [nn.Conv2d(channels, channels := width, 3, padding=1), nn.ReLU()]
            nn.init.kaiming_normal_(layers[-2].weight)
        layers.append(nn.MaxPool2d(2))
    network, weights = nn.Sequential(*layers[:-1]), [torch.rand(width) for width in WIDTHS]
    (tmp_path / lpips.MODEL).mkdir()
    save_file(network.state_dict(prefix="features."), tmp_path / lpips.MODEL / "model.safetensors")
    monkeypatch.setattr(lpips, "lpips_calibration", lambda: weights)
    return network.requires_grad_(False), weights


@pytest.fixture
def small_fid(monkeypatch):
    """Patches of 16 px, whose features are their mean colours."""
    monkeypatch.setattr(fid, "inception", lambda *_: nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()))
    monkeypatch.setattr(fid, "PATCH", 16)
    monkeypatch.setattr(fid, "NETWORK_PX", 16)


def whole_lpips(vgg, first, second):
    shift, scale = torch.tensor([[-0.030, -0.088, -0.188], [0.458, 0.448, 0.450]])[..., None, None]
    features, total = (torch.tensor(np.stack([first, second])) / 127.5 - 1 - shift) / scale, 0
    weights = dict(zip((3, 8, 15, 22, 29), vgg[1], strict=True))
    for number, layer in enumerate(vgg[0]):
        features = layer(features)
        if number in weights:
            unit = features / (features.square().sum(1, keepdim=True).sqrt() + 1e-10)
            total += float(((unit[0] - unit[1]).square().mean((1, 2)) * weights[number]).sum())
    return total


def frechet(first, second):
    ours, theirs = np.cov(first.T), np.cov(second.T)
    root = scipy.linalg.eigvals(ours @ theirs).real.clip(0) ** 0.5
    return np.square(first.mean(0) - second.mean(0)).sum() + np.trace(ours + theirs) - 2 * root.sum()


def test_lpips_in_tiles_is_that_of_the_whole_picture(tmp_path, vgg):
    images = picture(hazy((275, 341))), picture(clear((275, 341)))
    files = [write(tmp_path / f"{number}.tif", image, **RGB) for number, image in enumerate(images)]
    for size in (None, 64):
        scores = compare(*files, metrics="lpips", metric_weights=tmp_path, tile_size=size)
        assert scores["lpips"] == pytest.approx(whole_lpips(vgg, *images), rel=1e-4)
    assert compare(files[0], files[0], metrics="lpips", metric_weights=tmp_path)["lpips"] == 0


def test_lpips_ignores_what_invalid_pixels_hold_and_says_when_it_is_undefined(tmp_path, vgg):
    truth, gaps = write(tmp_path / "clear.tif", clear()), np.indices((200, 264)).sum(0) < 90
    files = [
        write(tmp_path / "nan.tif", np.where(gaps, np.nan, hazy() / 1e4).astype("float32"), scale=None),
        write(tmp_path / "masked.tif", hazy(), mask=~gaps),
        write(tmp_path / "tiny.tif", hazy()[:, :12]),
    ]
    nans, masked, tiny = (compare(file, truth, metrics="lpips", metric_weights=tmp_path) for file in files)
    assert nans["lpips"] == pytest.approx(masked["lpips"], rel=1e-4) and nans["lpips"] > 0
    assert tiny["lpips"] is None and "16 x 16" in tiny["notes"][0]


def test_the_authors_calibration_is_read_as_torch_reads_it():
    from importlib.metadata import distribution

    theirs = torch.load(distribution("lpips").locate_file("lpips/weights/v0.1/vgg.pth"), "cpu", weights_only=False)
    for stage, ours in enumerate(lpips_calibration()):
        assert torch.equal(ours, theirs[f"lin{stage}.model.1.weight"].flatten())


@pytest.mark.parametrize("features", [8, 150])
def test_fid_is_the_frechet_distance_also_with_fewer_samples_than_features(features):
    samples = np.random.default_rng(0).gamma([[1], [2]], size=(120, 2, features))
    assert fid.fid_score(samples) == pytest.approx(frechet(samples[:, 0], samples[:, 1]), rel=1e-5)
    assert fid.fid_score(samples[:, [0, 0]]) == pytest.approx(0, abs=1e-9)
    assert fid.fid_score(samples[:99]) is None


def test_fid_counts_valid_patches_warns_and_refuses_too_few(tmp_path, small_fid):
    images = picture(hazy()), picture(clear())
    files = [write(tmp_path / f"{number}.tif", image, **RGB) for number, image in enumerate(images)]
    means = [(image[:, :192, :256] / 127.5 - 1).reshape(3, 12, 16, 16, 16).mean((2, 4)) for image in images]
    scores = compare(*files, metrics="fid")
    assert scores["fid"] == pytest.approx(frechet(*(mean.reshape(3, -1).T for mean in means)), rel=1e-4)
    assert scores["references"][0]["fid_samples"] == 192 and "not comparable" in scores["notes"][0]
    assert "not comparable" in invoke("compare", *files, "--metric", "fid").output
    write(files[0], images[0], mask=np.indices((200, 264))[0] < 96, **RGB)
    failed = invoke("compare", *files, "--metric", "fid")
    assert failed.exit_code == 1 and "at least 100" in failed.output and "there are 96" in failed.output


def test_a_benchmark_gives_lpips_for_each_pair_and_fid_for_each_large_group(tmp_path, vgg, small_fid, monkeypatch):
    for name, depth, shape in (("thin", 0.1, (64, 64)), ("thick", 0.6, (160, 160))):
        write(tmp_path / f"{name}.tif", veiled(clear(shape), depth)), write(tmp_path / f"_{name}.tif", clear(shape))
    (pairs := tmp_path / "pairs.csv").write_text("hazy,clear\nthin.tif,_thin.tif\nthick.tif,_thick.tif")
    options = ["--method", "dcp", "--metric", "lpips,fid", "--metric-weights", tmp_path]
    found = json.loads(invoke("benchmark", pairs, *options, "--json").output)
    rows = {(row["group"], row["method"]): row for row in found["summary"]}
    alone = compare(tmp_path / "thick.tif", tmp_path / "_thick.tif", metrics="lpips,fid", metric_weights=tmp_path)
    assert [rows["thick haze", "input"][name] for name in ("lpips", "fid")] == [alone["lpips"], alone["fid"]]
    assert rows["all", "dcp"]["fid_samples"] == 116 and rows["all", "dcp"]["fid"] < rows["all", "input"]["fid"]
    monkeypatch.setattr("rsdehaze.benchmark", lambda *_, **__: found)
    text = invoke("benchmark", pairs).output
    assert rows["thin haze", "dcp"]["fid"] is None and "too few (n=16)" in text and "not comparable" in text
    pairs.write_text("hazy,clear\nthin.tif,_thin.tif")
    with pytest.raises(RsdehazeError, match="there are 16"):
        benchmark(pairs, "dcp", metrics="fid")


def test_weights_come_from_the_hub_only_when_named_and_failures_are_explained(hazy_file, tmp_path, vgg, monkeypatch):
    asked = []

    def download(model, file):
        asked.append(model)
        return tmp_path / model.removeprefix("timm/") / file

    def offline(*_):
        raise ConnectionError("no route")

    def failure(*options):
        result = invoke("compare", hazy_file, hazy_file, *options)
        assert result.exit_code == 1 and result.output.count("\n") == 1
        return result.output

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert not {"lpips", "fid"} & compare(hazy_file, hazy_file, metrics="all").keys() and not asked
    assert {"lpips", "sam"} < compare(hazy_file, hazy_file, metrics="all,lpips").keys()
    assert asked == ["timm/vgg16.tv_in1k"]
    assert "only to the metrics" in failure("--metric-weights", tmp_path)
    assert "cannot read" in failure("--metric", "lpips", "--metric-weights", tmp_path / "nowhere")
    for metric, model in (("lpips", lpips.MODEL), ("fid", fid.MODEL)):
        (tmp_path / model).mkdir(exist_ok=True)
        save_file({"features.0.weight": torch.ones(1)}, tmp_path / model / "model.safetensors")
        assert f"not those of {model}" in failure("--metric", metric, "--metric-weights", tmp_path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    assert "pass --metric-weights" in failure("--metric", "lpips")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "rsdehaze[perceptual]" in failure("--metric", "lpips")
