import os
import signal
import socket

import numpy as np
import pytest
import rioxarray
from distributed import Client, LocalCluster

import rsdehaze
from tests.support import difference, hazy, invoke, read, run, write


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    ) as local:
        yield local


def networks_built():
    from rsdehaze.networks import weights

    return len(weights._built)


def test_a_cluster_gives_the_same_pixels_even_if_a_worker_is_killed(cluster, tmp_path):
    source = write(tmp_path / "in.tif", hazy((400, 520)))
    with Client(cluster, set_as_default=False) as client:
        victim = min(client.run(os.getpid).values())

        def kill_midway(done, total):
            if done == 5:
                os.kill(victim, signal.SIGKILL)

        address = cluster.scheduler_address
        report = rsdehaze.dehaze_file(
            source, tmp_path / "out.tif", scheduler=address, tile_size=128, progress=kill_midway
        )
        assert report["settings"]["scheduler"] == address and max(client.run(networks_built).values()) == 1
    assert np.array_equal(read(tmp_path / "out.tif"), run(source, "auto", tile_size=128))


def test_an_active_client_runs_files_and_arrays(cluster, hazy_file, tmp_path):
    expected = run(hazy_file, "auto")
    with Client(cluster):
        assert rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif")["settings"]["scheduler"]
        opened = rsdehaze.open_scene(hazy_file)
        for data in (opened, opened.chunk(x=100).persist(), rioxarray.open_rasterio(hazy_file, chunks=128)):
            assert difference(rsdehaze.dehaze(data).values, expected) <= 2
    assert np.array_equal(read(tmp_path / "out.tif"), expected)


def test_an_unreachable_scheduler_gives_one_line_and_no_output(hazy_file, tmp_path, monkeypatch):
    monkeypatch.setattr("rsdehaze.scheduler.CONNECT_TIMEOUT_S", 0.5)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        result = invoke(
            "run", hazy_file, tmp_path / "out.tif", "--scheduler", f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        )
    assert result.exit_code == 1 and "cannot reach" in result.output and result.output.count("\n") == 1
    assert list(tmp_path.iterdir()) == [hazy_file]
