"""Checkpoints laid out as their authors' are, against each paper's layers written out with torch's plain operations."""

import csv
from collections import OrderedDict, defaultdict

import numpy as np
import pytest
import torch
from torch.nn import functional

import rsdehaze
from rsdehaze.errors import MethodError, OptionError
from rsdehaze.networks.aodnet import PublishedAodNet
from rsdehaze.networks.dehazeformer import DehazeFormer
from rsdehaze.networks.ffanet import FfaNet
from rsdehaze.networks.weights import Weights, new_network, seeded
from tests.support import SHARED, clear, dehazed, difference, needs_shared, picture

RGB = picture(clear((38, 45)))


class Layers:
    """Runs a checkpoint's layers by name."""

    def __init__(self, state):
        self.state = state

    def __call__(self, name, x, mode="constant", dilation=1, stride=1):
        weight = self.state[f"{name}.weight"]
        x = functional.pad(x, [(weight.shape[-1] - 1) // 2 * dilation] * 4, mode)
        groups = x.shape[1] // weight.shape[1]
        return functional.conv2d(x, weight, self.state.get(f"{name}.bias"), stride, 0, dilation, groups)

    def twice(self, name, x, first=0):
        return self(f"{name}.{first + 2}", self(f"{name}.{first}", x).relu())

    def gates(self, name, x):
        x = x * self.twice(f"{name}calayer.ca", x.mean((2, 3), keepdim=True)).sigmoid()
        return x * self.twice(f"{name}palayer.pa", x).sigmoid()


def aodnet(layer, x):
    one = layer("e_conv1", x).relu()
    two = layer("e_conv2", one).relu()
    three = layer("e_conv3", torch.cat([one, two], 1)).relu()
    four = layer("e_conv4", torch.cat([two, three], 1)).relu()
    k = layer("e_conv5", torch.cat([one, two, three, four], 1)).relu()
    return k * x - k + 1


def lfdnet(layer, x):
    a = functional.leaky_relu(layer("conv_layer1", x))
    b = functional.leaky_relu(layer("conv_layer2", a))
    c = functional.leaky_relu(layer("conv_layer3", b))
    shares = layer("gate", torch.cat([a, b, a + c], 1))[0]
    gated = layer.gates("", torch.cat([shares[0] * a + shares[1] * b + shares[2] * (a + c), c], 1))
    k = layer("conv_layer6", functional.leaky_relu(layer("conv_layer5", gated)))
    return k * x - k + 1


def ffanet(layer, x):
    x = (x - torch.tensor([0.64, 0.6, 0.58]).view(3, 1, 1)) / torch.tensor([0.14, 0.15, 0.152]).view(3, 1, 1)
    groups = [layer("pre.0", x)]
    for group in ("g1", "g2", "g3"):
        y = groups[-1]
        for block in (f"{group}.gp.{number}." for number in range(3)):
            y = y + layer.gates(block, layer(f"{block}conv2", y + layer(f"{block}conv1", y).relu()))
        groups.append(groups[-1] + layer(f"{group}.gp.3", y))
    stacked = torch.cat(groups[1:], 1)
    y = sum((stacked * layer.twice("ca", stacked.mean((2, 3), keepdim=True), 1).sigmoid()).chunk(3, 1))
    return x + layer("post.1", layer("post.0", y * layer.twice("palayer.pa", y).sigmoid()))


def spagan(layer, x):
    def directions(name, y):
        copies = []
        for side, dim, shift in (("up", 2, 1), ("right", 3, -1), ("down", 2, -1), ("left", 3, 1)):
            copies.append((y + layer(f"{name}.{side}_weight", y).roll(shift, dim)).relu())
            copies[-1].select(dim, min(shift, 0)).copy_(y.select(dim, min(shift, 0)))
        return torch.cat(copies, 1)

    y, attention = layer("conv_in.0", x[:, [2, 1, 0]]).relu(), 1
    for number in range(1, 18):
        if number in (4, 7, 10, 13):
            z = layer("SAM1.conv2", directions("SAM1.irnn1", layer("SAM1.conv1", y)))
            attention = layer("SAM1.conv_out", layer("SAM1.conv3", directions("SAM1.irnn2", z)).relu()).sigmoid()
        name = f"res_block{number}.group1.conv"
        z = layer(f"{name}3", layer(f"{name}2", layer(f"{name}1", y).relu(), dilation=2).relu())
        y = (y + z * (attention if number < 16 else 1)).relu()
    return layer("conv_out.0", y)[:, [2, 1, 0]]


def window_attention(state, name, qkv, shift):
    """One window at a time."""
    offsets = torch.tensor([[(q // 8 - k // 8, q % 8 - k % 8) for k in range(64)] for q in range(64)])
    hidden = (offsets.sign() * offsets.abs().log1p()) @ state[f"{name}.0.weight"].T + state[f"{name}.0.bias"]
    bias = (hidden.relu() @ state[f"{name}.2.weight"].T + state[f"{name}.2.bias"]).permute(2, 0, 1)
    rows, columns = qkv.shape[2:]
    padded = functional.pad(qkv, (shift, (8 - shift - columns) % 8, shift, (8 - shift - rows) % 8), "reflect")[0]
    result = torch.empty((len(padded) // 3, *padded.shape[1:]))
    for top, left in np.ndindex(padded.shape[1] // 8, padded.shape[2] // 8):
        place = slice(None), slice(8 * top, 8 * top + 8), slice(8 * left, 8 * left + 8)
        parts = padded[place].reshape(3, len(bias), -1, 64).mT
        result[place] = functional.scaled_dot_product_attention(*parts, bias).mT.reshape(-1, 8, 8)
    return result[None, :, shift : shift + rows, shift : shift + columns]


def dehazeformer(layer, x):
    def stage(number, y):
        for index in range(2):
            name = f"layer{number}.blocks.{index}"
            if f"{name}.attn.QK.weight" in layer.state:
                mean, deviation = y.mean().view(1, 1, 1, 1), (y.var(correction=0) + 1e-5).sqrt().view(1, 1, 1, 1)
                z = (y - mean) / deviation * layer.state[f"{name}.norm1.weight"] + layer.state[f"{name}.norm1.bias"]
                v = layer(f"{name}.attn.V", z)
                qkv = torch.cat([layer(f"{name}.attn.QK", z), v], 1)
                z = window_attention(layer.state, f"{name}.attn.attn.meta", qkv, 4 * index)
                z = layer(f"{name}.attn.proj", z + layer(f"{name}.attn.conv", v, "reflect"))
                y = y + z * layer(f"{name}.norm1.meta1", deviation) + layer(f"{name}.norm1.meta2", mean)
            else:
                y = y + layer(f"{name}.attn.proj", layer(f"{name}.attn.conv", layer(f"{name}.attn.V", y), "reflect"))
            y = y + layer.twice(f"{name}.mlp.mlp", y)
        return y

    def fused(number, low, skipped):
        up = functional.pixel_shuffle(layer(f"patch_split{number}.proj.0", low), 2)
        shares = layer.twice(f"fusion{number}.mlp", (up + skipped).mean((2, 3), keepdim=True)).view(2, -1, 1, 1)
        return up + (shares.softmax(0) * torch.cat([up, skipped])).sum(0)

    x = functional.pad(2 * x - 1, (0, 3, 0, 2), "reflect")
    full = stage(1, layer("patch_embed.proj", x, "reflect"))
    half = stage(2, layer("patch_merge1.proj", full, stride=2))
    quarter = stage(3, layer("patch_merge2.proj", half, stride=2))
    y = stage(5, fused(2, stage(4, fused(1, quarter, layer("skip2", half))), layer("skip1", full)))
    y = layer("patch_unembed.proj.0", y, "reflect")
    return (y[:, :1] * x - y[:, 1:] + x)[..., :-2, :-3] / 2 + 0.5


def checkpoint(method):
    """Random tensors under the authors' names, in sizes that no shipped file has."""

    def made():
        special = {
            "aodnet": PublishedAodNet,
            "ffanet": lambda: FfaNet(32, 3),
            "dehazeformer": lambda: DehazeFormer(24, [2] * 5, [1, 1, 2, 0, 0]),
        }
        network = special[method]() if method in special else new_network(method, size="full")
        for parameter in network.parameters():
            parameter.data += 0.01 * torch.randn(parameter.shape)
        if method == "aodnet":
            network.e_conv5.bias.data += 1
        if method == "ffanet":  # which must undo the standardised input
            network.post[1].bias.data += 3
        ours = ("log_exponents", "airlight", "mean", "deviation")
        return {name: tensor for name, tensor in network.state_dict().items() if name not in ours}

    return seeded(made)


def as_saved(method, state):
    if method == "aodnet":
        return OrderedDict(state)
    if method == "spagan":
        return {f"gen.gen.{name}": tensor for name, tensor in (state | {"SAM1.conv_in.weight": torch.ones(1)}).items()}
    parallel = {f"module.{name}": tensor for name, tensor in state.items()}
    history = {"step": 5, "max_psnr": np.float64(30), "psnrs": [np.float32(29)]}
    return {"ffanet": {"model": parallel, **history}, "dehazeformer": {"state_dict": parallel}}.get(method, state)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("layers", [aodnet, lfdnet, ffanet, spagan, dehazeformer])
def test_a_checkpoint_gives_the_picture_that_its_papers_layers_give(tmp_path, layers, zipped):
    method, state = layers.__name__, checkpoint(layers.__name__)
    torch.save(as_saved(method, state), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    expected = layers(Layers(state), torch.from_numpy(RGB / 255).float()[None])[0].clamp(0, 1).numpy() * 255
    result = dehazed(tmp_path, RGB, method, {"weights": tmp_path / "w.pth"}, names=None, scale=None)
    assert difference(result, expected) < 0.51
    assert ((expected > 0) & (expected < 255) & (abs(expected - RGB) > 3)).mean() > 0.1


@needs_shared
def test_the_published_layouts_load(tmp_path):
    states = defaultdict(dict)
    for row in csv.DictReader((SHARED / "papers/checkpoint-layouts.csv").read_text().splitlines()):
        states[row["network"]][row["tensor"]] = torch.full([int(side) for side in row["shape"].split()], 0.25)
    for method, state in states.items():
        torch.save(state, tmp_path / f"{method}.pth")
        *_, last = Weights.open(method, tmp_path / f"{method}.pth").build().parameters()
        assert (last == 0.25).all()
    assert len(states) == 3


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"extra.weight": torch.ones(1)}, "extra.weight"),
        ({"gate.bias": None}, "gate.bias"),
        ({"gate.bias": torch.ones(4)}, "gate.bias"),
        ({"gate.bias": torch.full((3,), torch.nan)}, "gate.bias"),
        ({"conv_layer1.weight": None}, "conv_layer1.weight"),
        ({"conv_layer1.weight": torch.ones(10**6)}, "do not fit"),
        ({"gate.bias": "text"}, "plain tensors"),
    ],
)
def test_a_checkpoint_must_fit_exactly(tmp_path, change, cause):
    state = checkpoint("lfdnet") | change
    torch.save({name: value for name, value in state.items() if value is not None}, tmp_path / "w.pth")
    with pytest.raises(MethodError, match=cause):
        Weights.open("lfdnet", tmp_path / "w.pth")


@pytest.mark.parametrize("kept", [0, 10, 0.5, 0.9999])
@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_that_was_cut_short_is_refused(tmp_path, zipped, kept):
    torch.save(checkpoint("lfdnet"), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    content = (tmp_path / "w.pth").read_bytes()
    (tmp_path / "w.pth").write_bytes(content[: int(kept if kept > 1 else kept * len(content))])
    with pytest.raises(MethodError, match="not a weights file"):
        Weights.open("lfdnet", tmp_path / "w.pth")


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_not_run(tmp_path, zipped):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    saved = {"model": checkpoint("lfdnet"), "history": Trap()}
    torch.save(saved, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(MethodError, match="plain tensors"):
        Weights.open("lfdnet", tmp_path / "w.pth")
    assert not (tmp_path / "sprung").exists()


def test_a_checkpoint_keeps_its_normalisation_when_trained_further(tmp_path):
    dehazed(tmp_path, RGB, names=None, scale=None)
    (tmp_path / "pairs.csv").write_text("hazy,clear\n{},{}\n".format(*sorted(tmp_path.glob("*.tif"))))
    for method in ("ffanet", "aodnet"):
        torch.save(checkpoint(method), tmp_path / f"{method}.pth")
    table, target = tmp_path / "pairs.csv", tmp_path / "w.safetensors"
    with pytest.raises(OptionError, match="not trained further"):
        rsdehaze.train(table, target, "aodnet", weights=tmp_path / "aodnet.pth")
    rsdehaze.train(table, target, "ffanet", weights=tmp_path / "ffanet.pth", steps=1, batch_size=2)
    network = Weights.open("ffanet", target).build()
    assert network.mean[0] == 0.64 and len(network.g1.gp) == 4
