"""FID (Heusel et al. 2017): the Fréchet distance between Gaussians fitted to Inception's features of two sets.

    |mean - mean_reference|^2 + trace(C + C_reference - 2 (C C_reference)^(1/2))

The network is torchvision's Inception v3, not the TensorFlow graph of 2015 behind published figures.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.evaluation.metrics.pretrained import NEEDS_EXTRA, pretrained
from rsdehaze.options import PathOrUrl

MODEL = "inception_v3.tv_in1k"
# A sample is a patch of this side, or of a smaller scene's shorter side, enlarged to the network's.
PATCH, NETWORK_PX = 256, 299
# Of a patch's pixels, at least this share must count.
MIN_VALID_SHARE = 0.9
MIN_SAMPLES = 100


def inception(folder: PathOrUrl | None, device: torch.device) -> nn.Module:
    """From pictures of -1 to 1 to their 2048 pooled features."""
    try:
        from torchvision.models import Inception3
    except ImportError as error:
        raise OptionError(NEEDS_EXTRA) from error
    with torch.device("meta"):
        network = Inception3(aux_logits=False, init_weights=False)
    try:
        network.load_state_dict(pretrained(MODEL, "", folder), assign=True)
    except RuntimeError as error:
        raise SourceError(f"the weights for fid are not those of {MODEL}; check --metric-weights") from error
    network.fc = nn.Identity()
    return network.eval().to(device, torch.float32, memory_format=torch.channels_last)


def features(network: nn.Module, pictures: Tensor, valid: Tensor | None) -> np.ndarray | None:
    """(picture, feature) for sRGB patches (picture, 3, row, column); None if too little of them is valid."""
    if valid is not None:
        if valid.float().mean() < MIN_VALID_SHARE:
            return None
        pictures = pictures.masked_fill(~valid, 0.5)
    return network(interpolate(2 * pictures - 1, NETWORK_PX, mode="bilinear")).cpu().numpy()


def require_samples(count: int, subject: str) -> None:
    if count < MIN_SAMPLES:
        raise SourceError(
            f"fid needs at least {MIN_SAMPLES} valid patches of {PATCH} x {PATCH} pixels in red, green and blue, "
            f"and there are {count} in {subject}; with so few it says little, so use lpips"
        )


def fid_score(samples: np.ndarray) -> float | None:
    """Of (sample, 2, feature) features; None if there are too few."""
    if len(samples) < MIN_SAMPLES:
        return None
    means, roots = [], []
    for side in range(2):
        own = samples[:, side].astype("float64")
        means.append(own.mean(0))
        roots.append(np.linalg.qr(own - means[-1], "r") / np.sqrt(len(own) - 1))
    # With C = R'R, the trace of the root is the sum of the singular values of R R_reference', also if C is singular.
    shared = np.linalg.svd(roots[0] @ roots[1].T, compute_uv=False).sum()
    spread = np.square(roots[0]).sum() + np.square(roots[1]).sum() - 2 * shared
    return max(0.0, float(np.square(means[0] - means[1]).sum() + spread))
