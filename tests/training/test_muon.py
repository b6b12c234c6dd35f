import pytest
import torch

from rsdehaze.training.loop import Muon


@pytest.mark.parametrize("shape", [(8, 24), (24, 8)])
def test_it_moves_weights_as_torchs_own_does(shape):
    random = torch.Generator().manual_seed(0)
    ours, theirs = (torch.nn.Parameter(torch.ones(shape)) for _ in range(2))
    optimisers = [Muon([ours], 0.05, 0.01), torch.optim.Muon([theirs], 0.01, 0.05, adjust_lr_fn="match_rms_adamw")]
    for _ in range(5):
        ours.grad = torch.randn(shape, generator=random)
        theirs.grad = ours.grad.clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - theirs).norm() < 0.03 * (theirs - 1).norm()
