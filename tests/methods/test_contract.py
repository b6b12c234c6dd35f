"""What every method must do."""

import numpy as np
import pytest
import rasterio
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import rsdehaze
from rsdehaze.methods.registry import BUILT_IN, method_class
from tests.support import NAMES, TRANSFORM, clear, difference, fitted, hazy, run, write
from tiling.grid import Window

pytestmark = pytest.mark.parametrize("method", BUILT_IN)


class Case:
    """A scene that the method can work on, and the options it needs."""

    def __init__(self, method, folder, shape=(200, 264)):
        self.values, self.names, self.options = hazy(shape), NAMES, {}
        self.method, self.folder = method, folder
        if method == "cirrus":
            cirrus = 10 + 200 * (1 + np.sin(np.indices(shape).sum(0) / 60))[None]
            self.values = np.concatenate([self.values + 2 * cirrus, cirrus]).astype("uint16")
            self.names = (*NAMES, "B10")
        if "guide" in method_class(method).takes:
            self.options["guide"] = write(folder / "guide.tif", clear(shape))

    def file(self, values=None, **stored):
        return write(self.folder / "in.tif", self.values if values is None else values, names=self.names, **stored)

    def run(self, values=None, options=None, **stored):
        return run(self.file(values, **stored), self.method, **self.options, **(options or {}))


def test_tiles_never_show(method, tmp_path):
    case = Case(method, tmp_path, (577, 641))
    whole = case.run(options={"tile_size": 1024, "workers": 1})
    assert difference(whole, case.values) > 20
    assert difference(case.run(options={"tile_size": 192, "workers": 3}), whole) <= 2


@pytest.mark.parametrize("shape", [(1, 1), (2, 5), (65, 9)])
def test_tiny_scenes_work(method, tmp_path, shape):
    case = Case(method, tmp_path, shape)
    result = case.run(options={"tile_size": 64})
    assert result.shape == case.values.shape and result.min() > 0


def test_invalid_pixels_stay_and_influence_nothing(method, tmp_path):
    case = Case(method, tmp_path)
    rows, columns = np.ogrid[:200, :264]
    invalid = np.repeat([(columns < 90 - rows / 3) | (rows % 37 < 2)], len(case.values), 0)
    invalid[1, 100:130, 150:190] = True
    results = [case.run(np.where(invalid, fill, case.values).astype("uint16"), nodata=fill) for fill in (0, 60001)]
    for fill, result in zip((0, 60001), results, strict=True):
        assert np.array_equal(result == fill, invalid)
    assert np.array_equal(results[0][~invalid], results[1][~invalid])


@pytest.mark.parametrize("dtype", ["int16", "uint32", "float32", "float64"])
def test_the_stored_type_survives_and_changes_nothing(method, tmp_path, dtype):
    case, scale = Case(method, tmp_path), 1e-4 if dtype.startswith("float") else 1
    result = case.run((case.values * scale).astype(dtype), scale=1e-4 / scale)
    assert result.dtype == dtype
    # Histogram methods move a value that lies on the edge of a bin.
    share = 100 if method_class(method).radiometric else 99
    assert np.percentile(np.abs(result / scale - case.run()), share) <= 2


@pytest.mark.parametrize("fault", ["flat", "empty band"])
def test_a_scene_with_nothing_to_measure_is_not_ruined(method, tmp_path, fault):
    case = Case(method, tmp_path, (40, 50))
    values = (case.values / 1e4).astype("float32")
    if fault == "flat":
        values[:] = values[:, :1, :1]
    else:
        values[0] = np.nan
    result = case.run(values, scale=1)
    assert np.array_equal(np.isfinite(result), np.isfinite(values))
    assert np.nanmin(result) >= 0 and np.nanmax(result) < 3


def test_georeferencing_survives_and_the_method_is_recorded(method, tmp_path):
    case = Case(method, tmp_path, (40, 40))
    report = rsdehaze.dehaze_file(case.file(), tmp_path / "out.tif", method, **case.options)
    with rasterio.open(tmp_path / "out.tif") as output:
        assert (output.crs.to_epsg(), output.transform, output.descriptions) == (32633, TRANSFORM, case.names)
        assert output.tags()["RSDEHAZE_METHOD"] == report["settings"]["method"] == method


def test_strength_zero_returns_the_input_and_half_goes_half_way(method, tmp_path):
    case = Case(method, tmp_path)
    assert np.array_equal(case.run(options={"strength": 0}), case.values)
    half_way = (case.run().astype(float) + case.values) / 2
    assert np.percentile(np.abs(case.run(options={"strength": 0.5}) - half_way), 90) <= 2


class OneDevice(TorchDispatchMode):
    """Fails where a GPU would: on an operation that mixes devices. Single numbers and indexes may be anywhere."""

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        checked = arguments[:1] if function is torch.ops.aten.index.Tensor else (arguments, keywords)
        devices = {leaf.device for leaf in tree_leaves(checked) if isinstance(leaf, torch.Tensor) and leaf.ndim}
        assert len(devices) <= 1, f"{function} mixes {devices}"
        return function(*arguments, **(keywords or {}))


@pytest.mark.parametrize("gap", [False, True])
def test_no_tensor_is_left_on_the_wrong_device(method, tmp_path, gap):
    case = Case(method, tmp_path, (70, 90))
    case.values[:, :9, : 9 * gap] = 0
    plan = fitted(case.file(nodata=0), method=method, strength=0.9, **case.options)
    with OneDevice():
        assert plan.restore(plan.read(Window(0, 0, 64, 64)), torch.device("meta")).values.is_meta


def test_the_halo_of_a_coarse_method_is_within_its_declared_bound(method, tmp_path):
    case = Case(method, tmp_path, (70, 90))
    plan = fitted(case.file(), method=method, **case.options)
    assert not plan.method.coarse or plan.restorer.halo <= plan.method.max_halo


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")),
        pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs MPS")),
    ],
)
def test_a_gpu_gives_the_pixels_of_the_cpu(method, tmp_path, device):
    case = Case(method, tmp_path)
    case.values[:, :30, :30] = 0
    assert difference(*(case.run(options={"device": name}, nodata=0) for name in (device, "cpu"))) <= 2
