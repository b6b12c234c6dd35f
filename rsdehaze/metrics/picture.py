"""A scene seen as a picture, for the metrics that were defined on photographs."""

from dataclasses import dataclass

from torch import Tensor

from rsdehaze.ops.colour import decode_srgb, encode_srgb, luma
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.radiometry import BLUE_UM, GREEN_UM, RED_UM


def positions(bands: BandSet, *wavelengths_um: float) -> list[int] | None:
    """Where these wavelengths lie among the spectral bands, if all of them do."""
    spectral, found = bands.having("spectral"), [bands.nearest(wavelength) for wavelength in wavelengths_um]
    places = [spectral.index(index) for index in found if index in spectral]
    return places if len(places) == len(found) else None


@dataclass(frozen=True)
class Picture:
    """No stretch is applied: it would hide the loss of contrast that haze causes."""

    rgb: list[int] | None
    white: float
    encoded: bool
    """Whether the values are gamma-encoded already. If not, they are linear in light."""

    @classmethod
    def of(cls, bands: BandSet, white: float, encoded: bool) -> "Picture":
        return cls(positions(bands, RED_UM, GREEN_UM, BLUE_UM), white, encoded)

    def _shown(self, image: Tensor) -> Tensor:
        return ((image[self.rgb] if self.rgb else image) / self.white).clamp_(0, 1)

    def light(self, image: Tensor) -> Tensor:
        """Linear sRGB."""
        return decode_srgb(self._shown(image)) if self.encoded else self._shown(image)

    def grey(self, image: Tensor) -> Tensor:
        """From 0 to 255: luma, or the mean of the bands if red, green and blue are not known."""
        shown = self._shown(image) if self.encoded else encode_srgb(self._shown(image))
        return 255 * (luma(shown) if self.rgb else shown.mean(0))
