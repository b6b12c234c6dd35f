"""Each network against its paper's layers, written out with torch's own padded operations."""

import pytest
import torch
from torch.nn import functional

from rsdehaze.networks.classic import trimmed
from rsdehaze.networks.dehazenet import REGRESSION_UNIT
from rsdehaze.networks.slots import CORRECTED
from rsdehaze.networks.weights import Weights, new_network

RGB = torch.rand((2, 3, 52, 60), generator=torch.Generator().manual_seed(0)) * 0.6
CENTRED = (RGB - 0.25) * 4
SPECTRUM = torch.eye(CORRECTED)[[3, 2, 1, 4]]


def conv(layer, x, shape):
    assert layer.kernel.shape == shape
    size = layer.size
    return functional.conv2d(functional.pad(x, [size // 2, (size - 1) // 2] * 2), layer.kernel, layer.bias)


def assert_inner_equal(network, expected):
    assert trimmed(expected, network.MARGIN).std() > 1e-3
    for gradients in (True, False):
        with torch.set_grad_enabled(gradients):
            assert torch.allclose(network(RGB), trimmed(expected, network.MARGIN), atol=1e-5)


def test_aodnet_concatenates_its_five_layers_as_published():
    net = Weights.open("aodnet").build()
    one = conv(net.conv1, CENTRED, (3, 3, 1, 1)).relu()
    two = conv(net.conv2, one, (3, 3, 3, 3)).relu()
    three = conv(net.conv3, torch.cat([one, two], 1), (3, 6, 5, 5)).relu()
    four = conv(net.conv4, torch.cat([two, three], 1), (3, 6, 7, 7)).relu()
    assert_inner_equal(net, conv(net.head, torch.cat([one, two, three, four], 1), (3, 12, 3, 3)).relu())


def test_dehazenet_is_maxout_three_scales_extremum_and_bounded_relu():
    net = new_network("dehazenet")  # trained, it finds no haze in noise and returns 1 everywhere
    features = conv(net.features, CENTRED, (16, 3, 5, 5))
    maxout = torch.stack([features[:, group::4].amax(1) for group in range(4)], 1)
    scales = [conv(layer, maxout, (16, 4, size, size)) for layer, size in zip(net.scales, (3, 5, 7), strict=True)]
    extrema = functional.max_pool2d(torch.cat(scales, 1), 7, 1, 3)
    assert_inner_equal(net, functional.hardtanh(conv(net.regression, extrema, (1, 48, 6, 6)) * REGRESSION_UNIT, 0, 1))


def test_mscnn_feeds_its_coarse_transmission_to_the_fine_network():
    def stage(layer, x, shape):
        return functional.interpolate(functional.max_pool2d(conv(layer, x, shape).relu(), 2), scale_factor=2)

    net, x = Weights.open("mscnn").build(), CENTRED
    for layer, shape in zip(net.coarse, [(5, 3, 11, 11), (5, 5, 9, 9), (10, 5, 7, 7)], strict=True):
        x = stage(layer, x, shape)
    x = torch.cat([stage(net.fine_in, CENTRED, (4, 3, 7, 7)), conv(net.coarse_head, x, (1, 10, 1, 1)).sigmoid()], 1)
    x = stage(net.fine[1], stage(net.fine[0], x, (5, 5, 5, 5)), (10, 5, 3, 3))
    assert_inner_equal(net, conv(net.head, x, (1, 10, 1, 1)).sigmoid())


def test_aodnets_k_undoes_the_scattering_model():
    transmission, airlight = 0.6, 0.8
    hazy = RGB * transmission + airlight * (1 - transmission)
    k = ((hazy - airlight) / transmission + airlight - 1) / (hazy - 1)
    assert torch.allclose(new_network("aodnet").recover(hazy, k, SPECTRUM[:3]), RGB, atol=1e-5)


@pytest.mark.parametrize("name", ["dehazenet", "mscnn"])
def test_the_true_transmission_undoes_the_scattering_model_in_every_band(name):
    net, clear = Weights.open(name).build(), torch.cat([RGB, RGB[:, :1] / 2], 1)
    transmission = torch.linspace(0.3, 1, 60).expand(2, 1, 52, 60)
    bands = transmission ** net.log_exponents[[3, 2, 1, 4], None, None].exp()
    hazy = clear * bands + net.airlight[[3, 2, 1, 4], None, None] * (1 - bands)
    assert torch.allclose(net.recover(hazy, transmission, SPECTRUM), clear, atol=1e-5)
