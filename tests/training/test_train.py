import pickle

import pytest
import safetensors.torch
import torch

import rsdehaze
from rsdehaze.errors import MethodError, OptionError, SourceError
from rsdehaze.networks.weights import Weights
from tests.support import clear, invoke, psnr, run, veiled, write

QUICK = {"steps": 6, "batch_size": 2, "device": "cpu"}


@pytest.fixture
def scenes(tmp_path):
    folder = tmp_path / "clear"
    folder.mkdir()
    for seed in range(4):
        write(folder / f"s{seed}.tif", clear((100, 140), seed))
    (folder / "scenes.csv").write_text("name,place\ns0,Alpha\ns1,Alpha\ns2,Beta\ns3,Gamma\n")
    return folder


def test_training_from_clear_scenes_holds_out_whole_places_and_gives_usable_weights(scenes, hazy_file, tmp_path):
    result = invoke("train", scenes, tmp_path / "w.safetensors", "--steps", 4, "--batch-size", 2, "--holdout", "alpha")
    description = Weights.open("physnet", tmp_path / "w.safetensors").description
    assert "validation" in result.output and not list(tmp_path.glob("*.checkpoint"))
    assert (description["data"]["places"], description["data"]["held_out"]) == (["Beta", "Gamma"], ["Alpha"])
    report = rsdehaze.dehaze_file(hazy_file, tmp_path / "out.tif", weights=tmp_path / "w.safetensors")
    assert report["settings"]["weights"].startswith("w.safetensors sha256:")


def test_a_resumed_training_ends_where_an_unbroken_one_does(scenes, tmp_path, monkeypatch):
    def interrupt(line):
        if line.startswith("step 4"):
            raise KeyboardInterrupt

    monkeypatch.setattr("rsdehaze.training.run.CHECKPOINT_STEPS", 4)
    paths = [tmp_path / "unbroken.safetensors", tmp_path / "resumed.safetensors"]
    rsdehaze.train(scenes, paths[0], **QUICK)
    with pytest.raises(KeyboardInterrupt):
        rsdehaze.train(scenes, paths[1], log=interrupt, **QUICK)
    with pytest.raises(OptionError, match="other data or settings"):
        rsdehaze.train(scenes, paths[1], resume=True, seed=5, **QUICK)
    with pytest.raises(OptionError, match="other data or settings"):
        rsdehaze.train(scenes, paths[1], resume=True, level="toa", **QUICK)
    rsdehaze.train(scenes, paths[1], resume=True, **QUICK)
    unbroken, resumed = map(safetensors.torch.load_file, paths)
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)


def test_fine_tuning_on_one_pair_improves_on_that_haze(tmp_path):
    truth = clear((128, 128))
    source = write(tmp_path / "hazy.tif", veiled(truth, 0.5, airlight=900))
    write(tmp_path / "clear.tif", truth)
    (tmp_path / "pairs.csv").write_text("\ufeffMy pairs\r\nHazy;Clear\r\n\r\nhazy.tif;clear.tif\r\n", "utf-8")
    rsdehaze.train(tmp_path / "pairs.csv", tmp_path / "w.safetensors", fine_tune=True, steps=40, batch_size=4)
    assert (
        psnr(run(source, "physnet", weights=tmp_path / "w.safetensors"), truth)
        > psnr(run(source, "physnet"), truth) + 1
    )


@pytest.mark.parametrize(
    ("table", "cause"), [("a,b\n1,2\n", "columns hazy and clear"), ("hazy,clear\nx.tif,y.tif\n", "x.tif")]
)
def test_a_bad_pairs_table_is_explained(tmp_path, table, cause):
    (tmp_path / "pairs.csv").write_text(table)
    with pytest.raises(SourceError, match=cause):
        rsdehaze.train(tmp_path / "pairs.csv", tmp_path / "w.safetensors")


def test_the_shipped_weights_are_small_and_describe_themselves():
    weights = Weights.open("physnet")
    assert len(weights.content) < 5e6 and weights.description["format_version"] == 2
    assert weights.description["bands"]["blue"] and weights.description["recipe"]["steps"]
    assert "Copernicus" in weights.description["data"]["credit"]


def test_a_pickle_is_refused_without_being_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    (tmp_path / "w.safetensors").write_bytes(pickle.dumps(Trap()))
    with pytest.raises(MethodError, match="not a weights file"):
        Weights.open("physnet", tmp_path / "w.safetensors")
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(("version", "cause"), [(3, "newer rsdehaze"), (2, "do not fit"), (1, "do not fit")])
def test_weights_that_cannot_be_used_are_explained(tmp_path, version, cause):
    header = {"rsdehaze": f'{{"format_version": {version}, "architecture": "physnet"}}'}
    safetensors.torch.save_file({"x": torch.zeros(1)}, tmp_path / "w.safetensors", header)
    with pytest.raises(MethodError, match=cause):
        Weights.open("physnet", tmp_path / "w.safetensors")


def test_a_training_that_diverges_keeps_the_old_weights(scenes, tmp_path):
    target = tmp_path / "w.safetensors"
    target.write_text("good")
    with pytest.raises(OptionError, match="diverged"):
        rsdehaze.train(scenes, target, fine_tune=True, learning_rate=0.9, overwrite=True, **QUICK | {"steps": 12})
    assert target.read_text() == "good"


def test_training_shows_progress_and_ctrl_c_leaves_a_checkpoint(scenes, tmp_path):
    def progress(done, total):
        if (done, total) == (2, 50):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rsdehaze.train(scenes, tmp_path / "w.safetensors", fine_tune=True, progress=progress, **QUICK | {"steps": 50})
    assert list(tmp_path.glob("*.checkpoint")) and not (tmp_path / "w.safetensors").exists()
