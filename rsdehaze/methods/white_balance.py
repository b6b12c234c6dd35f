"""Grey-world white balance."""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from torch import Tensor

from rsdehaze.methods.base import Method, Patch, Restorer, Survey, parameter
from rsdehaze.methods.needs import colour_bands
from rsdehaze.methods.picture import Picture
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header
from tiling.grid import Window


@dataclass(frozen=True)
class WhiteBalance(Method):
    """Grey-world white balance of red, green and blue; other bands are left alone.

    Buchsbaum (1980): the mean of a scene is taken to be grey.

        J_b = I_b (1 + amount (mean(I) / mean(I_b) - 1))
    """

    radiometric: ClassVar[bool] = False

    amount: float = parameter(1.0, "share of the colour cast removed", 0, 1)

    def check(self, header: Header, bands: BandSet, options: Options) -> None:
        colour_bands("white-balance", header, bands)

    def prepare(self, survey: Survey) -> Restorer:
        picture = Picture.of(survey, colour_bands("white-balance", survey.header, survey.radiometry.bands))
        gains = self.gains(picture.sample(survey))
        return picture.restorer(partial(_enhance, picture, gains), gains=gains)

    def gains(self, sample: Tensor) -> list[float]:
        means = sample.nanmean(1).nan_to_num(1).clamp_min(1e-3)
        return (1 + self.amount * (means.mean() / means - 1)).tolist()


def balanced(picture: Picture, gains: list[float], patch: Patch, window: Window) -> tuple[Tensor, Tensor]:
    """The picture's values and weights, as `Picture.read` gives them, after the gains."""
    image, weight = picture.read(patch, window)
    return image.mul_(patch.tensor(gains)).clamp_max_(1), weight


def _enhance(picture: Picture, gains: list[float], patch: Patch, window: Window) -> Tensor:
    return balanced(picture, gains, patch, window)[0]
