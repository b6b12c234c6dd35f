"""The supervised, adversarial, unpaired and diffusion tasks."""

import pickle
from multiprocessing.reduction import ForkingPickler

import pytest
import safetensors.torch
import torch

import rsdehaze
from rsdehaze.errors import OptionError, SourceError
from rsdehaze.networks.weights import Weights, new_network
from rsdehaze.training.ground import Ground
from rsdehaze.training.loop import Recipe, Trainer, _Batches, _to
from rsdehaze.training.pictures import Pictures
from rsdehaze.training.real_haze import HazyPairs
from tests.support import clear, picture, psnr, run, write

NETWORKS = ["lfdnet", "ffanet", "dehazeformer", "spagan", "cyclegan", "diffusion"]
QUICK = {"steps": 3, "batch_size": 2, "device": "cpu"}


@pytest.fixture
def pictures(tmp_path):
    """A data set in the usual folders, whose test split cannot be read."""
    for split, role in [(split, role) for split in ("train", "test") for role in ("hazy", "clear")]:
        (tmp_path / split / role).mkdir(parents=True)
        (tmp_path / split / role / "a.tif").write_text("not a picture")
    truth = picture(clear((64, 64)))
    write(tmp_path / "train/clear/a.tif", truth, names=None, scale=None)
    write(tmp_path / "train/hazy/a.tif", (truth * 0.6 + 80).astype("uint8"), names=None, scale=None)
    return tmp_path


@pytest.mark.parametrize("method", NETWORKS)
def test_a_step_reaches_the_weights_of_the_network(method):
    network, random = new_network(method), torch.Generator().manual_seed(0)
    before = {name: value.clone() for name, value in network.named_parameters()}
    trainer = Trainer(network, Recipe(method, 4, 2, 1e-3, 0), torch.device("cpu"))
    trainer._learn(Pictures(*torch.rand((3, 2, 7, 40, 40), generator=random)))
    # A gate's hidden units can all be off, and unpaired pictures say nothing of the other bands.
    moved = [not torch.equal(before[name], value) for name, value in network.named_parameters()]
    assert sum(moved) > 0.9 * len(moved)


def test_a_folder_of_pairs_teaches_its_haze_and_the_test_split_is_not_read(pictures):
    hazy, weights = pictures / "train/hazy/a.tif", pictures / "w.safetensors"
    rsdehaze.train(pictures, weights, "diffusion", **QUICK | {"steps": 24})
    truth = picture(clear((64, 64)))
    assert psnr(run(hazy, "diffusion", weights=weights), truth, 255) > psnr(truth * 0.6 + 80, truth, 255) + 2


@pytest.mark.parametrize("method", ["cyclegan", "diffusion"])
def test_a_resumed_training_has_the_same_critics_and_noise(pictures, method):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    data, options = pictures, QUICK
    if method == "cyclegan":
        data, options = pictures / "train/clear", QUICK | {"hazy": pictures / "train/hazy"}
    paths = [pictures / "unbroken.safetensors", pictures / "resumed.safetensors"]
    rsdehaze.train(data, paths[0], method, **options)
    with pytest.raises(KeyboardInterrupt):
        rsdehaze.train(data, paths[1], method, progress=interrupt, **options)
    rsdehaze.train(data, paths[1], method, resume=True, **options)
    unbroken, resumed = map(safetensors.torch.load_file, paths)
    assert all(torch.equal(unbroken[name], resumed[name]) for name in unbroken)
    assert Weights.open(method, paths[1]).description["data"]["haze"].startswith("real")


@pytest.mark.parametrize(
    ("method", "options", "cause"),
    [
        ("lfdnet", {"hazy": "anywhere"}, "only to"),
        ("cyclegan", {"hazy": "nowhere"}, "not a folder"),
        ("lfdnet", {"size": "huge"}, "small or full"),
        ("mscnn", {"size": "full"}, "must be small"),
        ("lfdnet", {"size": "full", "fine_tune": True}, "have their own"),
        ("lfdnet", {"crop_size": 70}, "multiple of 32"),
    ],
)
def test_options_that_do_not_fit_are_explained(pictures, method, options, cause):
    with pytest.raises((OptionError, SourceError), match=cause):
        rsdehaze.train(pictures, pictures / "w.safetensors", method, **options)
    assert not (pictures / "w.safetensors").exists()


def test_workers_hold_no_file_open_for_each_scene_or_kept_batch():
    """A tensor in shared memory holds one, and hundreds would pass a low limit."""
    ground = Ground(torch.rand((8, 64, 64)), torch.ones((64, 64), dtype=torch.bool), frozenset({1, 2, 3}))
    batches = _Batches(HazyPairs([(ground, ground)]), Recipe("lfdnet", 4, 2, 1e-3, 0, 64), 0)
    batch = pickle.loads(ForkingPickler.dumps(batches))[0]
    assert torch.equal(batch.hazy, batches[0].hazy) and not ground.values.is_shared()
    batch.hazy.share_memory_()
    assert not _to(batch, torch.device("cpu")).hazy.is_shared()
