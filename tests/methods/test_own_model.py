import pickle
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import rasterio
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper
from torch import nn

import rsdehaze
from rsdehaze.methods.model import OwnModel
from rsdehaze.networks import outside
from rsdehaze.ops import device
from rsdehaze.scene.bands import Band, BandSet
from tests.support import NAMES, TRANSFORM, dehazed, difference, fitted, hazy, invoke, run, write
from tiling.grid import Window

SMALL = {"patch": 64, "overlap": 32}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Pooling(nn.Module):
    """Each output depends on every pixel of the input."""

    def forward(self, x):
        return x - 0.5 * x.mean((2, 3), keepdim=True)


def pooling_file(path, shape=("n", 3, "h", "w"), axes=(2, 3), dtype="float32", op="Sub", **saving):
    """`Pooling`, as ONNX."""
    nodes = [
        helper.make_node("ReduceMean", ["x"], ["mean"], axes=axes),
        helper.make_node("Mul", ["mean", "half"], ["haze"]),
        helper.make_node(op, ["x", "haze"], ["y"], **({"axis": 1} if op == "Concat" else {})),
    ]
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    ports = [helper.make_tensor_value_info("x", kind, shape)], [helper.make_tensor_value_info("y", kind, None)]
    graph = helper.make_graph(nodes, "pooling", *ports, [numpy_helper.from_array(np.array([0.5], dtype), "half")])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), path, **saving)
    return path


def through(folder, values, model, param=None, options=None, **stored):
    return dehazed(folder, values, "auto", {"model": model, "param": param or {}, **(options or {})}, **stored)


def test_a_model_that_pools_globally_leaves_no_seams_whatever_the_tiles(tmp_path):
    rows, columns = np.ogrid[:200, :330]
    ramp = np.repeat([3000 + 4 * rows + 6 * columns], 4, 0).astype("uint16")
    results = [through(tmp_path, ramp, Pooling(), SMALL, {"tile_size": size, "workers": 3}) for size in (64, 512)]
    butted = through(tmp_path, ramp, Pooling(), {"patch": 64, "overlap": 0})
    faded, stepped = (max(np.abs(np.diff(r.astype(int), axis=a)).max() for a in (1, 2)) for r in (results[0], butted))
    assert np.array_equal(*results) and difference(results[0], ramp) > 1000
    assert faded <= 7 and stepped > 150


def test_each_patch_is_computed_once_so_even_a_random_model_has_no_seams(tmp_path):
    calls = []
    model = Function(lambda x: calls.append(x.shape) or x + 0.1 * torch.rand(()))
    result = through(tmp_path, np.full((4, 256, 320), 2000, "uint16"), model, SMALL, {"tile_size": 64, "workers": 3})
    assert calls == [(1, 3, 64, 64)] * (7 * 9)
    assert max(np.abs(np.diff(result.astype(int), axis=axis)).max() for axis in (1, 2)) <= 1000 / 32


def test_the_model_gets_its_declared_bands_and_range_and_other_bands_pass_through(tmp_path):
    values, seen = np.ones((4, 40, 50), "uint16") * np.array([500, 1000, 1500, 6000], "uint16")[:, None, None], []
    model = Function(lambda x: seen.append(x.clone()) or x.sub_(0.1))
    param = {"bands": "nir,B04,1", "black": 0.0, "white": 0.4, "low": -1, "high": 1, "multiple": 16}
    result = through(tmp_path, values, model, param)
    assert seen[0].shape == (1, 3, 48, 64) and seen[0][0, :, 0, 0].tolist() == pytest.approx([1, -0.25, -0.75])
    assert result[:, 20, 20].tolist() == [300, 1000, 1300, 5800]


@pytest.mark.parametrize("bands", ["all", ["red", "red", "nir"], "2"])
@pytest.mark.parametrize("dtype", ["uint16", "float32"])
def test_a_model_that_changes_nothing_returns_every_bit(tmp_path, bands, dtype):
    values = hazy((70, 90)).astype(dtype)
    assert np.array_equal(through(tmp_path, values, nn.Identity(), {"bands": bands, "white": 0.1, **SMALL}), values)


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (70, 9)])
def test_scenes_smaller_than_a_fixed_patch_work(tmp_path, shape):
    model = pooling_file(tmp_path / "m.onnx", (1, 3, 48, 64))
    result = through(tmp_path, np.full((4, *shape), 2000, "uint16"), model)
    assert (result[:3] == 1000).all() and (result[3] == 2000).all()


@pytest.mark.parametrize(
    "saved",
    [
        {},
        {"shape": (2, 3, 64, 64)},
        {"shape": ("n", "c", "h", "w")},
        {"shape": (1, 64, 64, 3), "axes": (1, 2)},
        {"shape": ("n", "h", "w", 3), "axes": (1, 2)},
        {"dtype": "float16"},
        {"save_as_external_data": True, "location": "m [1].onnx.data", "size_threshold": 0},
    ],
)
def test_onnx_files_as_people_save_them_give_the_torch_modules_result(tmp_path, saved):
    models = pooling_file(tmp_path / "m [1].onnx", **saved), Pooling()
    assert difference(*(through(tmp_path, hazy((100, 150)), model, SMALL) for model in models)) <= 2


def test_nodata_stays_and_does_not_bleed(tmp_path):
    rows, columns = np.ogrid[:150, :200]
    invalid = np.repeat([(columns < 120 - rows / 3) | (rows % 37 < 2)], 4, 0)
    invalid[1, 80:, 130:] = True
    for fill in (0, 60001):
        result = through(tmp_path, np.where(invalid, fill, 2000).astype("uint16"), Pooling(), SMALL, nodata=fill)
        assert np.array_equal(result[:3], np.where(invalid, fill, 1000)[:3])


def test_the_users_module_is_left_as_it_was(hazy_file):
    layer = nn.utils.spectral_norm(nn.Conv2d(3, 3, 1))
    module = nn.Sequential(layer, nn.BatchNorm2d(3), nn.Dropout(0.5), nn.Sigmoid()).double()
    module(torch.rand((2, 3, 4, 4), dtype=torch.float64))
    before = {name: value.clone() for name, value in module.state_dict().items()}
    assert np.array_equal(*(run(hazy_file, "auto", model=module, param=SMALL, workers=2) for _ in range(2)))
    assert all(part.training for part in module.modules()) and all(p.requires_grad for p in module.parameters())
    assert all(torch.equal(value, before[name]) for name, value in module.state_dict().items())


def test_the_command_line_runs_a_file_and_records_it(hazy_file, tmp_path):
    result = invoke("run", hazy_file, tmp_path / "out.tif", "--model", pooling_file(tmp_path / "mine.onnx"))
    settings = rsdehaze.Report.load(tmp_path / "out.report.json")["settings"]
    with rasterio.open(tmp_path / "out.tif") as output:
        assert (result.exit_code, output.transform, output.descriptions) == (0, TRANSFORM, NAMES)
        assert output.tags()["RSDEHAZE_METHOD"] == settings["method"] == "model"
        assert output.tags()["RSDEHAZE_WEIGHTS"] == settings["weights"]
    assert settings["weights"].startswith("mine.onnx sha256:")


def test_modules_with_other_weights_are_recorded_as_different():
    first, second = (outside.open_model(nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3)), 3) for _ in range(2))
    assert first.identity != second.identity and "Sequential sha256:" in first.identity


@pytest.mark.parametrize("kind", ["onnx", "torch"])
def test_a_plan_pickles_and_its_copies_share_one_session(hazy_file, tmp_path, kind):
    model = pooling_file(tmp_path / "m.onnx") if kind == "onnx" else nn.Conv2d(3, 3, 3, padding=1)
    sessions = outside._built_session.cache_info().misses
    with torch.inference_mode():
        plan, cpu = fitted(hazy_file, model=model, param=SMALL), torch.device("cpu")
        reading = plan.read(Window(64, 64, 128, 128))
        first = plan.restore(reading, cpu).values
        assert torch.equal(pickle.loads(pickle.dumps(plan)).restore(reading, cpu).values, first)
    assert outside._built_session.cache_info().misses - sessions == (kind == "onnx")


@pytest.mark.parametrize(
    ("model", "param", "cause"),
    [
        (nn.Conv2d(4, 4, 1), {}, r"failed on an input of \(1, 3, 224, 288\).*4 channels"),
        (nn.Conv2d(3, 1, 1), {}, r"returned \(1, 1, 224, 288\)"),
        (nn.Upsample(scale_factor=2), SMALL, r"returned \(1, 3, 128, 128\)"),
        (Function(lambda x: None), {}, "no such output"),
        (Function(lambda x: (x, x)), {}, "param output"),
        (Function(lambda x: x * 255), {}, "param low and high"),
        (Function(lambda x: x * torch.nan), {}, "not finite"),
        (nn.Identity(), {"bands": "red,swir16"}, "needs the band 'swir16'"),
        (nn.Identity(), {"white": 0}, "white must be above"),
        ({"weight": 1}, {}, "not dict"),
    ],
)
def test_a_module_that_does_not_fit_is_explained_and_leaves_nothing(hazy_file, tmp_path, model, param, cause):
    with pytest.raises(rsdehaze.RsdehazeError, match=cause) as raised:
        rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", model=model, param=param, tile_size=64, workers=2)
    assert "\n" not in str(raised.value) and list(tmp_path.iterdir()) == [hazy_file]


@pytest.mark.parametrize(
    ("param", "fault"),
    [({"white": 0.02}, "far outside"), ({"black": 0.5}, "far outside"), ({"white": 255}, "black image")],
)
def test_input_that_does_not_suit_the_declared_range_gets_a_warning(hazy_file, tmp_path, param, fault):
    assert fault in rsdehaze.dehaze_file(hazy_file, tmp_path / "a.tif", model=nn.Identity(), param=param).summary()
    with pytest.warns(UserWarning, match=fault):
        rsdehaze.dehaze(hazy() / 1e4, model=nn.Identity(), param=param, bands=NAMES)


def test_a_suitable_range_gets_no_warning(hazy_file, tmp_path):
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "a.tif", model=nn.Identity(), param={"white": 0.4})
    assert "the model is given" not in report.summary()


@pytest.mark.parametrize("kind", ["onnx", "torch"])
def test_a_model_that_runs_out_of_device_memory_is_tried_again(hazy_file, tmp_path, monkeypatch, kind):
    failures = []

    def failing(function):
        def call(*arguments):
            if failures:
                raise failures.pop()
            return function(*arguments)

        return call

    if kind == "onnx":
        model, error = pooling_file(tmp_path / "m.onnx"), Exception("Failed to allocate memory for requested buffer")
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", failing(onnxruntime.InferenceSession.run))
    else:
        model, error = Function(failing(lambda x: x / 2)), torch.OutOfMemoryError("CUDA out of memory")
    monkeypatch.setattr(device, "device_queue", device.DeviceQueue())
    options = {"model": model, "param": SMALL, "tile_size": 128, "workers": 2}
    expected = run(hazy_file, "auto", **options)
    failures.append(error)
    assert np.array_equal(run(hazy_file, "auto", **options), expected) and not failures
    failures += [error] * 100
    with pytest.raises(rsdehaze.RsdehazeError, match="does not fit in the memory"):
        run(hazy_file, "auto", **options)


def test_the_documented_export_gives_the_modules_result(hazy_file, tmp_path, monkeypatch):
    guide = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text("utf-8")
    network = nn.Sequential(nn.Conv2d(3, 3, 1), nn.Sigmoid())
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(torch.onnx.*?)```", guide, re.DOTALL)[1], {"torch": torch, "network": network})
    assert difference(*(run(hazy_file, "auto", model=model) for model in ("mine.onnx", network))) <= 1


def test_the_image_is_found_among_several_outputs(hazy_file):
    expected = run(hazy_file, "auto", model=Function(lambda x: x / 2))
    assert np.array_equal(run(hazy_file, "auto", model=Function(lambda x: {"t": x[:, :1], "j": x / 2})), expected)
    assert np.array_equal(run(hazy_file, "auto", model=Function(lambda x: [x, x / 2]), param={"output": 2}), expected)


@pytest.mark.parametrize(
    ("make", "arguments", "cause"),
    [
        (lambda path: None, [], "cannot read the model"),
        (lambda path: path.mkdir(), [], "cannot read the model"),
        (lambda path: path.write_bytes(b""), [], "not a usable ONNX model"),
        (lambda path: torch.save(nn.Conv2d(3, 3, 1), path), [], "not a usable ONNX model"),
        (lambda path: pooling_file(path, (1, 4, 64, 64)), [], "takes 4 bands but would be given 3"),
        (lambda path: pooling_file(path, (3, 64, 64), (1, 2)), [], "one float input"),
        (lambda path: pooling_file(path, op="Concat"), [], "failed on an input"),
        (lambda path: pooling_file(path, (1, 3, 64, 64)), ["--param", "patch=128"], "only patches of 64 x 64"),
        (pooling_file, ["--method", "dcp"], "--model does not apply"),
    ],
)
def test_a_wrong_file_gives_one_line(hazy_file, tmp_path, capfd, make, arguments, cause):
    make(tmp_path / "m.onnx")
    result = invoke("run", hazy_file, tmp_path / "out.tif", "--model", tmp_path / "m.onnx", *arguments)
    assert result.exit_code == 1 and cause in result.output and result.output.count("\n") == 1
    assert not capfd.readouterr().err and not (tmp_path / "out.tif").exists()


def test_a_missing_model_or_runtime_is_named(hazy_file, tmp_path, monkeypatch):
    with pytest.raises(rsdehaze.RsdehazeError, match="needs model="):
        run(hazy_file, "model")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rsdehaze.RsdehazeError, match=r"rsdehaze\[onnx\]"):
        run(hazy_file, "auto", model=pooling_file(tmp_path / "m.onnx"))


@given(st.lists(st.sampled_from(["red", "B04", "2", "0", "9", "", " ", "all"]) | st.text(max_size=4)).map(",".join))
def test_any_list_of_bands_gives_bands_of_the_scene_or_a_message(text):
    try:
        channels = OwnModel(bands=text)._channels(BandSet((Band("B04", wavelength_um=0.665), Band("other"))))
    except rsdehaze.RsdehazeError as error:
        assert "needs the band" in str(error)
    else:
        assert channels and set(channels) <= {0, 1}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_gpu_gives_the_pixels_of_the_cpu_and_the_module_stays_where_it_was(tmp_path):
    values, module = hazy(), nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), Pooling())
    values[:, :30, :30] = 0
    source = write(tmp_path / "in.tif", values, nodata=0)
    for model in (module, pooling_file(tmp_path / "m.onnx")):
        assert difference(*(run(source, "auto", model=model, device=name) for name in ("cuda", "cpu"))) <= 2
    assert module[0].weight.is_cpu


def test_a_scene_a_little_wider_than_a_patch_has_no_seam():
    values = np.full((3, 64, 68), 100, "uint8")
    values[..., 64:] = 250
    values[:, ::2] += 2
    result = rsdehaze.dehaze(values, "model", model=Pooling(), param=SMALL, bands="red,green,blue")
    change = (result.astype(float) - values).mean((0, 1))
    assert np.ptp(change) > 3 and np.abs(np.diff(change)).max() <= 1.5
