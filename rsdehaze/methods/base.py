"""What a method is given, and what it returns."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, dataclass, field, fields
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.io.radar import Radar
from rsdehaze.methods.haze import Haze
from rsdehaze.ops.cells import CELL, Cells, floats, joined, of_bands, pool, side_by_side, strips
from rsdehaze.ops.encode import as_tensor, to_device
from rsdehaze.options import MethodOptions
from rsdehaze.scene.bands import BLUE_UM, GREEN_UM, RED_UM, BandSet
from rsdehaze.scene.header import Header
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scaling import MAX_VALUES_PER_BAND
from rsdehaze.scene.scene import Scene
from rsdehaze.scene.validity import Block
from tiling.grid import Window, split, thinning_step

CPU = torch.device("cpu")
# A survey's patch can be far larger than a tile, so work on its pixels goes piece by piece.
SURVEY_PIECE = (512, 512)
# Options that only some methods use. Giving one to another method is a mistake, not something to ignore.
METHOD_OPTIONS = ("weights", "guide", "model", "radar")
Result = Haze | Tensor | Callable[[Window], Tensor]
"""What a method makes of a patch; see `Restorer`."""


@dataclass(frozen=True)
class Patch:
    """A window of a scene on a device. Unless `bands` are named, results hold the spectral bands, in file order."""

    window: Window
    values: Tensor
    valid: Tensor | None
    radiometry: Radiometry
    guide: Tensor | None = None
    """The same window and spectral bands of the `--guide` scene, in working units; NaN where it is invalid."""
    flags: Tensor | None = None
    """(row, column) bits from the product's quality bands; see `scene.validity`."""
    others: Sequence[Any] = ()
    """The `Evidence` of other dates over the same window, for a method that uses dates."""
    trusted: Tensor | None = None
    """`valid`, less blemishes and the fringe of any fill; None if there are none."""
    radar: Tensor | None = None
    """The same window of `--radar`, in decibels; NaN where it is missing."""

    @classmethod
    def of(
        cls, block: Block, radiometry: Radiometry, guides: Sequence[Scene] = (), radar: Radar | None = None
    ) -> Patch:
        """On the CPU, with the same window of the first guide and of the radar read beside it."""
        valid = None if block.valid is None else as_tensor(block.valid)
        guide = as_tensor(guides[0].image(block.window)) if guides else None
        trusted = None if block.trusted is None or block.trusted is block.valid else as_tensor(block.trusted)
        flags = None if block.flags is None else as_tensor(block.flags)
        decibels = as_tensor(radar.read(block.window)) if radar else None
        return cls(block.window, as_tensor(block.values), valid, radiometry, guide, flags, (), trusted, decibels)

    @property
    def spectral(self) -> list[int]:
        """The indexes of the bands that are dehazed."""
        return self.radiometry.bands.having("spectral")

    @property
    def whole(self) -> Window:
        """All of the patch, counted from its own corner."""
        return Window.whole(self.window.shape)

    def part(self, window: Window) -> Patch:
        """A view of `window`, which is counted from this patch's corner."""
        planes = self.valid, self.guide, self.radar
        valid, guide, radar = (None if plane is None else plane[:, *window.slices] for plane in planes)
        place = window.moved(self.window.top, self.window.left)
        return Patch(place, self.values[:, *window.slices], valid, self.radiometry, guide, radar=radar)

    def stripwise(self, function: Callable[[Patch], Tensor]) -> Tensor:
        """`function(self)` for a function of single pixels, whose temporaries then stay small."""
        parts = strips(len(self.values), self.whole, self.values.device)
        return torch.cat([function(self.part(strip)) for strip in parts], 1)

    def tensor(self, values: Any) -> Tensor:
        """Numbers, one or one per band, shaped to broadcast over this patch's images."""
        return to_device(torch.as_tensor(values, dtype=torch.float32), self.values.device).reshape(-1, 1, 1)

    def scaling(self, bands: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
        """The scale and offset from stored values to working units."""
        terms = self.radiometry.scaling(bands or self.spectral)
        return self.tensor(terms[0]), self.tensor(terms[1])

    def cells(self, bands: Sequence[int] | None = None) -> Cells:
        """Statistics of the trusted pixels in each cell of 8 x 8, in working units."""
        usable = self.valid if self.trusted is None else self.trusted
        return pool(self.values, usable, bands or self.spectral).rescaled(*self.scaling(bands))

    def saturated(self) -> Tensor | None:
        """(1, cell row, cell column): the cells whose first pixel is valid, but too flat and bright to trust."""
        if self.trusted is None or not self.radiometry.usual:
            return None
        band = self.spectral[0]
        corners = np.s_[band : band + 1, ::CELL, ::CELL]
        found = ~self.trusted[corners] & (self.values[corners].float() > self.radiometry.usual[band][1])
        return found if self.valid is None else found & self.valid[corners]

    def image(self, bands: Sequence[int] | None = None) -> Tensor:
        """Pixels in working units; 0 where invalid."""
        scale, offset = self.scaling(bands)
        image = floats(self.values, bands or self.spectral).mul_(scale).add_(offset)
        return image if self.valid is None else image.masked_fill_(~of_bands(self.valid, bands or self.spectral), 0)

    def weight(self, bands: Sequence[int] | None = None) -> Tensor:
        """1 where valid, else 0. If all pixels are valid it has a single plane."""
        if self.valid is None:
            return torch.ones((1, *self.window.shape), device=self.values.device)
        return of_bands(self.valid, bands or self.spectral).float()


@dataclass(frozen=True)
class Survey:
    """A bounded sample of the scene, on the CPU. Whatever is scene-wide must be decided from this alone."""

    header: Header
    radiometry: Radiometry
    patches: Sequence[Patch]
    options: MethodOptions

    @property
    def wavelengths_um(self) -> list[float] | None:
        """Of the spectral bands, if all are known."""
        bands = self.radiometry.bands
        known = [bands.bands[index].wavelength_um for index in bands.having("spectral")]
        return [wavelength for wavelength in known if wavelength] if all(known) else None

    def gather(self, function: Callable[[Patch], Tensor]) -> Tensor:
        """`function`'s (plane, row, column) results for all patches, as (plane, 1, position)."""
        return side_by_side([function(patch) for patch in self.patches])

    def pixels(self, function: Callable[[Patch, Window], Tensor]) -> Tensor:
        """`function`'s (plane, row, column) results for windows of all patches, thinned to a bounded (plane, pixel)."""
        step = thinning_step((patch.window for patch in self.patches), MAX_VALUES_PER_BAND)
        pieces = ((patch, window) for patch in self.patches for window in split(patch.whole, SURVEY_PIECE))
        return torch.cat([function(patch, window).flatten(1)[:, ::step].clone() for patch, window in pieces], 1)

    def values(self, bands: Sequence[int] | None = None) -> Tensor:
        """The same `pixels` in working units; NaN where invalid."""

        def measured(patch: Patch, window: Window) -> Tensor:
            part = patch.part(window)
            return part.image(bands).masked_fill_(part.weight(bands) == 0, torch.nan)

        return self.pixels(measured)

    def cells(self, bands: Sequence[int] | None = None) -> Cells:
        """The `Patch.cells` of all patches, in one row."""
        return joined([patch.cells(bands) for patch in self.patches])


@dataclass(frozen=True)
class Restorer:
    """A method fitted to one scene. It must pickle.

    `function` returns either the `Haze` on the coarse grid (if the method is `coarse`) or the restored spectral
    bands in working units. In place of those it may return a function that gives their change in any strip of the
    tile. Its result at a pixel may depend on nothing further away than `halo`. Patches begin at
    multiples of `align` from the scene's origin. `facts` go into the report, and `advice` is shown as warnings.
    """

    function: Callable[[Patch], Result]
    halo: int = 0
    align: int = CELL
    facts: Mapping[str, Any] = field(default_factory=dict)
    advice: Sequence[str] = ()


def parameter(default: Any, help: str, low: float = -np.inf, high: float = np.inf, choices: Sequence[str] = ()) -> Any:
    """A field of a method that `--param` can set. Its type is the default's."""
    return field(default=default, metadata={"help": help, "low": low, "high": high, "choices": tuple(choices)})


@dataclass(frozen=True)
class Method:
    """Subclasses are frozen dataclasses whose fields are `parameter`s. The docstring's first line is the summary."""

    radiometric: ClassVar[bool] = True
    """False for enhancement, whose output is no longer a measurement."""
    coarse: ClassVar[bool] = False
    """True if it estimates `Haze` on the coarse grid, and so needs little memory per pixel."""
    takes: ClassVar[tuple[str, ...]] = ()
    """Which of the options in `METHOD_OPTIONS` it uses."""
    min_guides: ClassVar[int] = 0
    max_guides: ClassVar[int] = 1
    """How many other scenes it needs and can use, if it takes `guide`."""
    name: ClassVar[str] = ""
    """The name under which it was chosen."""

    @property
    def max_halo(self) -> int:
        """A bound on the halo that `prepare` will ask for, which a lazy array must know beforehand."""
        return 192 if self.coarse else 512

    def uses_dates(self, options: MethodOptions) -> bool:
        """Whether it takes other scenes, clear or not, as `Patch.others`. If not, a guide comes as `Patch.guide`."""
        return False

    def weights_identity(self, bands: BandSet, options: MethodOptions) -> str | None:
        """The name and hash of the weights that it would use, if it has any."""
        return None

    def check(self, header: Header, bands: BandSet, options: MethodOptions) -> None:
        """Raise a MethodError for what can be told without pixels."""

    def prepare(self, survey: Survey) -> Restorer:
        """Decide everything scene-wide from the survey, and return the function that restores a patch."""
        raise MethodError(f"{type(self).__name__} does not implement prepare()")

    @classmethod
    def configured(cls, name: str, given: Mapping[str, Any]) -> Method:
        """The method under the name that it was chosen by, with the parameters that `--param` gives."""
        known = {item.name: item for item in fields(cls)}
        values = {}
        for key, value in given.items():
            item = known.get(key.replace("-", "_"))
            if item is None:
                raise OptionError(f"{name} has no parameter {key!r}; it has {', '.join(known) or 'none'}")
            values[item.name] = _parsed(item, value, f"{name}'s {key}")
        method = cls(**values)
        object.__setattr__(method, "name", name)
        return method


def _parsed(item: Field, value: Any, name: str) -> Any:
    """A value for a `parameter`, in the type of its default."""
    low, high, choices = (item.metadata[part] for part in ("low", "high", "choices"))
    kind: Any = type(item.default)
    if kind is str and (str(value) in choices or not choices):
        return str(value)
    with suppress(TypeError, ValueError, OverflowError):
        if kind is not str and low <= (number := float(value)) <= high and kind(number) == number:
            return kind(number)
    if choices:
        raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    wanted = "a whole number" if kind is int else "a number"
    raise OptionError(f"{name} must be {wanted} from {low:g} to {high:g}, not {value!r}")


COLOURS_UM = {"red": RED_UM, "green": GREEN_UM, "blue": BLUE_UM}


def colour_bands(method: str, header: Header, bands: BandSet, *colours: str) -> list[int]:
    """The band of each colour; by default red, green and blue."""
    found = {colour: bands.nearest(COLOURS_UM[colour]) for colour in colours or COLOURS_UM}
    if missing := [colour for colour, index in found.items() if index is None]:
        raise MethodError(
            f"{method} needs the bands {', '.join(found)}, but none of {header.name} is known to be "
            f"{' or '.join(missing)}; name them with --bands or --sensor, or use --method dcp"
        )
    return [index for index in found.values() if index is not None]
