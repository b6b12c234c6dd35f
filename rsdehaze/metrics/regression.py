"""Per band, the least-squares line: result = slope x reference + intercept."""

import torch
from torch import Tensor

from rsdehaze.metrics.windows import total
from tiling.reduce import Sums

# A variance this small beside the squared mean is rounding: the band is constant.
CONSTANT = 1e-12


def regression_sums(result: Tensor, reference: Tensor, valid: Tensor | None) -> Sums:
    """Invalid pixels must be zero."""
    count = result[0].numel() if valid is None else int(valid.sum())
    images = torch.stack([reference, result])
    # Products are taken about the block's mean, where float32 is enough, and moved to zero in float64.
    centre = images.sum((-2, -1), keepdim=True) / count
    images = images.sub_(centre) if valid is None else images.sub_(centre).mul_(valid)
    shift, first = total(centre), total(images)
    cross = total(images[0] * images[1]) + shift[0] * first[1] + shift[1] * first[0] + count * shift[0] * shift[1]
    squares = total(images.square_()) + 2 * shift * first + count * shift**2
    return Sums.of(count=count, values=first + count * shift, squares=squares, cross=cross)


def regression_scores(sums: Sums) -> list[dict[str, float | None]]:
    """A constant reference band has no line; a constant result band has slope 0 and no R^2."""
    means, squares, cross = (sums[name] / sums["count"] for name in ("values", "squares", "cross"))
    variances, covariances = squares - means**2, cross - means[0] * means[1]
    varies = variances > CONSTANT * means**2
    lines: list[dict[str, float | None]] = []
    for band, covariance in enumerate(covariances):
        line: dict[str, float | None] = dict.fromkeys(("slope", "intercept", "r2"))
        if varies[0, band]:
            slope = float(covariance / variances[0, band]) if varies[1, band] else 0.0
            line |= {"slope": slope, "intercept": float(means[1, band] - slope * means[0, band])}
            if varies[1, band]:
                line["r2"] = min(1.0, float(slope * covariance / variances[1, band]))
        lines.append(line)
    return lines
