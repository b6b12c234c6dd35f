import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from rsdehaze.errors import OptionError
from rsdehaze.ops.device import DeviceQueue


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
