"""Weights, reports and batch records of format 1 still open."""

import json

import safetensors.torch
import torch

import rsdehaze
from rsdehaze.networks.weights import Weights
from tests.support import NAMES, SHARED, difference, hazy, needs_shared, write

RELEASED = SHARED / "data" / "released"
# What rsdehaze 0.1.0 made of `hazy()` with the released weights, at every 90th row and 120th column.
BLUE_IN_0_1_0 = [[646, 805, 695], [1223, 1162, 1115], [1161, 707, 1194]]


@needs_shared
def test_released_weights_give_the_results_they_gave():
    result = rsdehaze.dehaze(hazy(), bands=NAMES, level="sr", weights=RELEASED / "physnet-format-1.safetensors")
    assert difference(result[0, ::90, ::120], BLUE_IN_0_1_0) <= 1


def test_weights_of_format_1_keep_every_value_and_gain_only_parts_that_do_nothing(tmp_path):
    state = Weights.open("physnet").build().state_dict()
    old = {name: tensor for name, tensor in state.items() if not name.startswith(("guide_", "coarse.5."))}
    old |= {"stem.weight": old["stem.weight"][..., :-6].contiguous()}
    old |= {name: old[name][:-1] for name in ("head.weight", "head.bias")}
    header = {"rsdehaze": json.dumps({"format_version": 1, "architecture": "physnet"})}
    safetensors.torch.save_file(old, tmp_path / "old.safetensors", header)
    weights = Weights.open("physnet", tmp_path / "old.safetensors")
    new = weights.build().state_dict()
    for name, tensor in old.items():
        assert torch.equal(new[name][tuple(map(slice, tensor.shape))], tensor)
        assert new[name].count_nonzero() == tensor.count_nonzero()
    assert not new["coarse.5.mix.weight"].any() and not weights.knows_cloud


@needs_shared
def test_a_released_report_opens_whole():
    path = RELEASED / "format-1.report.json"
    report, stored = rsdehaze.Report.load(path), json.loads(path.read_text())
    assert all(report["haze"][key] == value for key, value in stored["haze"].items())
    assert stored["settings"]["method"] in report._repr_html_()


def test_a_batch_record_of_format_1_still_marks_its_output_as_finished(hazy_file, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("rsdehaze.batches.__version__", "0.1.0")
        rsdehaze.batch(hazy_file, tmp_path / "out")
    (path,) = (tmp_path / "out" / ".rsdehaze").glob("*.json")
    record = json.loads(path.read_text()) | {"format_version": 1}
    del record["version"], record["neighbours"], record["neighbours_fingerprint"]
    path.write_text(json.dumps(record))
    (outcome,) = rsdehaze.batch(hazy_file, tmp_path / "out")
    assert outcome.status == "skipped" and "0.1.0" in outcome.message


def test_a_series_with_records_of_format_3_is_still_finished(tmp_path):
    sources = [write(tmp_path / f"2024050{day}.tif", hazy((64, 64))) for day in (1, 6)]
    rsdehaze.batch(sources, tmp_path / "out", series=True)
    for path in (tmp_path / "out" / ".rsdehaze").glob("*.json"):
        record = json.loads(path.read_text()) | {"format_version": 3}
        del record["neighbours_fingerprint"]
        path.write_text(json.dumps(record))
    assert [one.status for one in rsdehaze.batch(sources, tmp_path / "out", series=True)] == ["skipped"] * 2
