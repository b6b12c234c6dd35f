"""Showing a scene's bands to a network that takes three: which bands go together, and how they look as a picture."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from rsdehaze.methods.base import Method, Survey, parameter
from rsdehaze.methods.haze import MIN_KEPT
from rsdehaze.networks import slots
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.slots import RGB, black_and_span
from rsdehaze.networks.weights import Weights
from rsdehaze.ops.cells import Summary
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BandSet
from rsdehaze.scene.header import Header


@dataclass(frozen=True)
class Group:
    """Spectral bands restored together: the network sees the first three, which may be one band thrice."""

    bands: list[int]
    spectrum: Tensor
    """(band, reference band) weights."""
    black: Tensor
    span: Tensor
    typical: Tensor

    def planes(self, images: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Each band and its plane of the group's (..., band, row, column) images. A band seen thrice gets the mean."""
        if self.bands[0] == self.bands[1]:
            yield self.bands[0], images.mean(-3)
        else:
            yield from zip(self.bands, images.unbind(-3), strict=True)


@dataclass(frozen=True)
class GroupedNetwork(Method):
    """A network with weights, which sees one `Group` at a time."""

    takes: ClassVar[tuple[str, ...]] = ("weights",)
    architecture: ClassVar[str]

    groups: str = parameter(
        "auto",
        "auto: red, green and blue together, if known, and the others follow; bands: each band alone, as grey",
        choices=("auto", "bands"),
    )

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        Weights.open(self.architecture, options.weights)

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str:
        return Weights.open(self.architecture, options.weights).identity

    def fit(self, survey: Survey) -> tuple[Weights, list[Group], dict[str, object]]:
        """The weights, the groups, and what the report says of them."""
        weights = Weights.open(self.architecture, survey.options.weights)
        groups = _choose_groups(survey, together=self.groups == "auto")
        names = [survey.radiometry.bands.bands[index].name for index in survey.patches[0].spectral]
        inputs = [[names[band] for band in group.bands[:3]] for group in groups]
        return weights, groups, {"weights": weights.identity, "network_inputs": inputs}


def _choose_groups(survey: Survey, together: bool) -> list[Group]:
    level, wavelengths, summary = survey.radiometry.level, survey.wavelengths_um, Summary.of(survey.cells())
    count = len(summary.typical)
    visible = [band for slot in RGB if (band := survey.radiometry.bands.position(*slots.SLOTS[slot][1:])) is not None]
    if together and wavelengths and len(visible) == 3:
        members = [visible + [band for band in range(count) if band not in visible]]
    else:
        members = [[band] * 3 for band in range(count)]
    # Without its wavelength a band has no known black, so it is treated as an uncalibrated green one.
    relative = level == "dn" or (not wavelengths and level != "display")
    wavelengths = wavelengths or [float(slots.SLOT_UM[slots.GREEN])] * count
    spectrum = slots.interpolation(range(slots.CORRECTED), wavelengths)
    scale, shift = as_reflectance(summary, torch.tensor(relative), spectrum)
    black, span = black_and_span("sr" if relative else level, wavelengths)
    black, span = (black - shift) / scale, span / scale
    parts = (spectrum[:, : slots.CORRECTED], black, span, (summary.typical - black) / span)
    return [Group(bands, *(part[bands] for part in parts)) for bands in members]


def floored(clear: Tensor, hazy: Tensor) -> Tensor:
    """`clear`, where no pixel has lost all of its brightness, so that water keeps its texture."""
    return torch.maximum(clear, torch.minimum(hazy, MIN_KEPT * hazy))
