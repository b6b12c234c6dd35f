import pytest
import torch

from rsdehaze.networks.slots import BLUE, GREEN, LEVEL_CODES, NIR, RED, SLOTS
from rsdehaze.networks.weights import new_network
from rsdehaze.training import classic_task
from rsdehaze.training.examples import Batch


@pytest.mark.parametrize("level", LEVEL_CODES)
@pytest.mark.parametrize("slots", [[BLUE, GREEN, RED, NIR], [GREEN, RED, NIR], [NIR]])
def test_every_level_and_set_of_bands_teaches_something(level, slots):
    valid = torch.zeros((2, len(SLOTS), 64, 64), dtype=torch.bool)
    valid[:, slots] = True
    target = (0.05 + 0.1 * torch.rand(valid.shape, generator=torch.Generator().manual_seed(0))) * valid
    codes = torch.full((2,), LEVEL_CODES.index(level))
    batch = Batch((0.7 * target + 0.08) * valid, target, valid, *torch.zeros((2, 2, 1, 64, 64)), codes, codes > 0)
    network, before = new_network("aodnet"), batch.hazy.clone()
    classic_task.loss(network, classic_task.prepare(batch)).backward()
    assert 1e-4 < network.head.bias.grad.abs().min() < torch.inf and torch.equal(batch.hazy, before)
