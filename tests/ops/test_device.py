import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.overrides import TorchFunctionMode

import rsdehaze
from rsdehaze.errors import OptionError
from rsdehaze.ops.device import DeviceQueue
from tests.support import NAMES, fitted, hazy, write
from tiling.grid import Window


def test_the_batch_shrinks_until_it_fits_and_every_tile_is_done():
    queue, memory = DeviceQueue(), threading.Semaphore(2)

    def work(number):
        if not memory.acquire(blocking=False):
            raise torch.OutOfMemoryError
        time.sleep(0.005)
        memory.release()
        return number

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda number: queue.run("cpu", lambda _: work(number)), range(30))) == list(range(30))


def test_a_tile_that_cannot_fit_alone_names_the_option():
    def work(_device):
        raise torch.OutOfMemoryError

    with pytest.raises(OptionError, match="tile_size="):
        DeviceQueue().run("cpu", work)


def test_torch_s_settings_are_put_back():
    before = torch.get_num_threads()
    assert DeviceQueue().run("cpu", lambda _: torch.get_num_threads()) == 1 and torch.get_num_threads() == before


def most_at_once(queue, name):
    running, seen = [], []

    def work(_device):
        running.append(1)
        time.sleep(0.01)
        seen.append(len(running))
        running.pop()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: queue.run(name, work), range(12)))
    return max(seen)


def test_the_batch_grows_back():
    queue, errors = DeviceQueue(), [torch.OutOfMemoryError()]

    def work(_device):
        if errors:
            raise errors.pop()

    queue.run("cpu", work)
    assert most_at_once(queue, "cpu") == 1
    for _ in range(40):
        queue.run("cpu", work)
    assert most_at_once(queue, "cpu") > 1


def test_mps_takes_one_tile_at_a_time_and_its_memory_error_is_understood(monkeypatch):
    def work(_device):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 8 GB)")

    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert most_at_once(DeviceQueue(), "mps") == 1
    with pytest.raises(OptionError, match="tile_size="):
        DeviceQueue().run("mps", work)


def test_the_caller_s_precision_and_default_type_change_nothing_and_stay():
    values = hazy()
    expected = rsdehaze.dehaze(values, bands=NAMES)
    torch.backends.cudnn.conv.fp32_precision = "tf32"  # its default
    torch.set_default_dtype(torch.float64)
    try:
        assert (rsdehaze.dehaze(values, bands=NAMES) == expected).all()
        assert (torch.get_default_dtype(), torch.backends.cudnn.conv.fp32_precision) == (torch.float64, "tf32")
    finally:
        torch.set_default_dtype(torch.float32)


class Waits(TorchFunctionMode):
    """Notes the calls at which the host would wait for a GPU. Reading a result fails on the meta device anyway."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        result, name = function(*arguments, **(keywords or {})), function.__name__
        if isinstance(result, torch.Tensor) and result.is_meta:
            copied = name == "to" and arguments[0].is_cpu and not (keywords or {}).get("non_blocking")
            index = arguments[1] if name == "__getitem__" else ()
            by_list = isinstance(index, list) or (isinstance(index, tuple) and list in map(type, index))
            if copied or by_list or name in ("tensor", "new_tensor", "as_tensor"):
                self.found.append(name)
        return result


@pytest.mark.parametrize("name", ["physnet", "dcp"])
@pytest.mark.parametrize("gap", [False, True])
def test_restoring_a_tile_never_waits_for_the_device(name, gap, tmp_path):
    values, meta = hazy((70, 90)).copy(), torch.device("meta")
    values[:, :9, : 9 * gap] = 0
    plan = fitted(write(tmp_path / "in.tif", values, nodata=0), method=name)
    reading = plan.read(Window(0, 0, 64, 64))
    plan.restore(reading, meta)  # the weights cross once
    with Waits() as waits:
        plan.restore(reading, meta)
    assert waits.found == []
