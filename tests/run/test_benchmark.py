import csv
import json
import runpy
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from torch import nn

from rsdehaze import RsdehazeError, benchmark
from rsdehaze.errors import MethodError
from rsdehaze.evaluation.cost import network_cost
from rsdehaze.io.opening import open_file
from rsdehaze.methods import registry
from rsdehaze.methods.dcp import BandwiseDarkChannel
from rsdehaze.networks.weights import Weights
from rsdehaze.options import MethodOptions, ReadOptions
from tests.support import NAMES, SHARED, clear, invoke, needs_shared, picture, psnr, run, veiled, write

SHAPE = (64, 64)


@dataclass(frozen=True)
class NeedsInfrared(BandwiseDarkChannel):
    def check(self, header, bands, options):
        if bands.nearest(0.84) is None:
            raise MethodError("needs a near-infrared band")


@dataclass(frozen=True)
class NeedsGuide(BandwiseDarkChannel):
    min_guides = 1
    takes = ("guide",)

    def check(self, header, bands, options):
        if options.guide is None:
            raise MethodError("needs --guide")


@pytest.fixture
def pairs(tmp_path):
    for seed, (depth, count) in enumerate([(0.1, 4), (0.6, 4), (0.7, 3)]):
        ground = clear(SHAPE, seed)
        write(tmp_path / f"clear{seed}.tif", ground[:count], NAMES[:count])
        write(tmp_path / f"hazy{seed}.tif", veiled(ground, depth)[:count], NAMES[:count])
    rows = "".join(f"hazy{seed}.tif,clear{seed}.tif,={seed}\n" for seed in range(3))
    (tmp_path / "pairs.csv").write_text(f"hazy,clear,place\n{rows}")
    return tmp_path / "pairs.csv"


def by_group(found):
    return {(row["group"], row["method"]): row for row in found["summary"]}


def test_rows_hold_scores_levels_harm_and_costs(pairs):
    found = benchmark(pairs, "dcp,strength=0,dcp,physnet")
    rows = by_group(found)
    each = [row for row in found["each"] if row["method"] == "dcp"]
    assert each[1]["psnr"] == pytest.approx(psnr(run(pairs.with_name("hazy1.tif")), clear(SHAPE, 1)), abs=1e-3)
    assert rows["all", "dcp"]["psnr_low"] < rows["all", "dcp"]["psnr"] < rows["all", "dcp"]["psnr_high"]
    idle = rows["all", "dcp,strength=0"]
    assert (idle["psnr"], idle["clear_psnr_min"], idle["parameters"]) == (rows["all", "input"]["psnr"], 80, 0)
    assert (rows["thin haze", "dcp"]["pairs"], rows["thick haze", "dcp"]["pairs"]) == (1, 2)
    assert rows["all", "physnet"]["parameters"] == sum(p.numel() for p in Weights.open("physnet").build().parameters())
    assert rows["all", "physnet"]["gflops"] > 0 == idle["gflops"]
    assert rows["all", "physnet"]["seconds_per_megapixel"] > 0


def test_a_method_is_averaged_only_beside_others_on_the_same_pairs(pairs, monkeypatch):
    classes = {"infrared": NeedsInfrared, "guided": NeedsGuide}
    for name in classes:
        monkeypatch.setitem(registry.BUILT_IN, name, f"rsdehaze.methods.dcp:{name}")
        monkeypatch.setattr(f"rsdehaze.methods.dcp.{name}", classes[name], raising=False)
    rows = by_group(benchmark(pairs, "dcp,infrared,guided", metrics="sam"))
    assert (rows["all", "infrared"]["pairs"], rows["all", "infrared"]["psnr"]) == (2, None)
    assert rows["where infrared runs", "infrared"]["sam"] == rows["where infrared runs", "dcp"]["sam"] > 0
    assert rows["all", "guided"]["pairs"] == 0 and "circular" in rows["all", "guided"]["note"]
    pairs.write_text("hazy,clear,guide\nhazy1.tif,clear1.tif,clear0.tif")
    assert by_group(benchmark(pairs, "guided"))["all", "guided"]["pairs"] == 1


def test_opaque_cloud_is_left_out_unless_kept(tmp_path):
    cloudy = clear(SHAPE) + 100
    cloudy[:, :16] = 8000
    write(tmp_path / "a.tif", cloudy), write(tmp_path / "b.tif", clear(SHAPE))
    (tmp_path / "pairs.csv").write_text("hazy,clear,haze\na.tif,b.tif,Smoky")
    masked, kept = (benchmark(tmp_path, "dcp", keep_cloud=keep)["each"] for keep in (False, True))
    assert [row["pixels"] for row in masked + kept] == [48 * 64] * 2 + [64 * 64] * 2
    assert (masked[0]["psnr"], masked[0]["haze"]) == (pytest.approx(40), "smoky")


def test_painted_cloud_is_counted_once_for_each_pixel_whatever_the_tiles(tmp_path):
    cloudy = clear((100, 140)) + 100
    cloudy[:, 50:80, 30:110], cloudy[:, 50:80, 30:50], cloudy[1, 50:80, 100:110] = 7000, 9500, 0
    write(tmp_path / "a.tif", cloudy, nodata=0), write(tmp_path / "b.tif", clear((100, 140)))
    (tmp_path / "pairs.csv").write_text("hazy,clear\na.tif,b.tif")
    for size in (64, None):
        rows = benchmark(tmp_path, "dcp,strength=0", model=nn.Hardtanh(0, 0.8), tile_size=size)["summary"]
        assert [row["cloud_painted"] for row in rows[:3]] == [None, 0, 20 / 70]


def convolutions_file(path):
    """Three bands to five and back, by a 3 x 3 convolution of stride 2 and a transposed one of 2 x 2."""
    nodes = [
        helper.make_node("Conv", ["x", "down"], ["half"], pads=[1] * 4, strides=[2, 2]),
        helper.make_node("ConvTranspose", ["half", "up"], ["y"], strides=[2, 2]),
    ]
    shapes = {"down": (5, 3, 3, 3), "up": (5, 3, 2, 2)}
    weights = [numpy_helper.from_array(np.full(shape, 0.01, "float32"), name) for name, shape in shapes.items()]
    ports = ([helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, (1, 3, 64, 64))] for name in "xy")
    graph = helper.make_graph(nodes, "convolutions", *ports, weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path)
    return path


def test_a_model_is_benchmarked_with_its_parameters_and_flops(pairs):
    file = convolutions_file(pairs.with_name("mine.onnx"))
    module = nn.Sequential(nn.Conv2d(3, 5, 3, 2, 1, bias=False), nn.ConvTranspose2d(5, 3, 2, 2, bias=False))
    for model in (file, module):
        row = by_group(benchmark(pairs, "model,white=0.4", model=model, metrics="psnr"))["all", "model,white=0.4"]
        assert (row["pairs"], row["parameters"], row["gflops"]) == (3, 195, pytest.approx(2 * 195 * 128**2 / 1e9))
    command = ["benchmark", pairs, "--method", "dos", "--model"]
    lines = invoke(*command, file).output.splitlines()
    assert lines[0].endswith("GFLOPs") and lines[3].split()[0] == "model" and lines[3].split()[-2] == "195"
    assert "is an input" in invoke(*command, file, "--csv", file, "--overwrite").output
    assert "no such file" in invoke(*command, pairs.with_name("missing.onnx")).output


class Attention(nn.Module):
    """Each row of each band is a token."""

    def __init__(self):
        super().__init__()
        self.layer = nn.MultiheadAttention(64, 2, batch_first=True)

    def forward(self, x):
        rows = x[0]
        return self.layer(rows, rows, rows, need_weights=False)[0][None].sigmoid()


def test_the_flops_of_attention_are_counted(pairs):
    options = MethodOptions(model=Attention(), param={"patch": 64, "overlap": 0})
    with open_file(pairs.with_name("hazy0.tif"), ReadOptions()) as scene:
        cost = network_cost(scene.survey()[0], options)
    # 16 patches of 3 bands, each with four projections and two products.
    assert cost["gflops"] == pytest.approx(2 * 16 * 3 * 6 * 64**3 / 1e9)


def test_the_command_prints_a_table_and_saves_csv_without_losing_files(pairs):
    table, each = pairs.with_name("table.csv"), pairs.with_name("each.csv")
    command = ["benchmark", pairs, "--method", "dcp", "--csv"]
    lines = invoke(*command, table, "--each-csv", each).output.splitlines()
    saved = list(csv.DictReader(table.read_text().splitlines()))
    assert lines[1].startswith("input") and f"{float(saved[1]['psnr']):.2f} [" in lines[2]
    assert next(csv.DictReader(each.read_text().splitlines()))["place"] == "'=0"
    assert "--overwrite" in invoke(*command, table).output
    assert "is an input" in invoke(*command, pairs, "--overwrite").output


def test_a_folder_of_pictures_is_scored_on_every_metric(tmp_path):
    for folder, values in (("cloud", veiled(clear((96, 96)), 0.5)), ("label", clear((96, 96)))):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / "0.png", picture(values), None, None, driver="PNG", crs=None, transform=None)
    found = json.loads(invoke("benchmark", tmp_path, "--method", "dcp-he", "--metric", "all", "--json").output)
    row = by_group(found)["all", "dcp-he"]
    assert len(found["metrics"]) == 9 and all(row[name] > 0 for name in found["metrics"]) and row["psnr_low"] is None


@pytest.mark.parametrize(
    ("methods", "message"),
    [("nope", "no method"), ("dcp,nope=1", "no parameter"), ("strength=1", "follow"), ("dcp,guide=a", "circular")],
)
def test_mistaken_methods_are_refused_before_any_work(tmp_path, methods, message):
    with pytest.raises(RsdehazeError, match=message):
        benchmark(tmp_path, methods)


@needs_shared
def test_real_pairs_agree_with_an_independent_script():
    expected = runpy.run_path(SHARED / "yardsticks" / "score_pairs.py")["score"](SHARED / "data" / "pairs", "dcp")
    before, after = benchmark(SHARED / "data" / "pairs", "dcp", metrics="sam,ergas")["summary"][:2]
    ours = after | {f"{name}_ratio": after[name] / before[name] for name in ("sam", "ergas")}
    assert {name: ours[name] for name in expected} == pytest.approx(expected, abs=0.006)


def test_a_pair_with_no_open_sky_is_named_with_the_cause(pairs):
    write(pairs.with_name("hazy1.tif"), clear(SHAPE, 1)[:4] + np.uint16(6000), NAMES[:4])
    with pytest.raises(RsdehazeError, match=r"hazy1\.tif.*opaque cloud"):
        benchmark(pairs, "dcp", offset=0)
