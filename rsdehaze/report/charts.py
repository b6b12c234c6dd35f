"""Charts as coordinates, which the page's template draws in SVG."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rsdehaze.report.preview import thinned
from rsdehaze.scene.bands import BandSet

LEFT, TOP, RIGHT_MARGIN, BOTTOM_MARGIN = 42, 8, 14, 22
BINS = 48
HISTOGRAM_PIXELS, SCATTER_PIXELS = 2**13, 400
# Axes leave out this share of the values at each end, so that a few glints do not squeeze the rest.
TAIL = 0.005
MAX_MARKED_BANDS, MAX_NAMED_BANDS, MAX_LABEL = 24, 6, 10
Series = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Chart:
    title: str
    width: int
    height: int
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    paths: list[tuple[str, str]]
    """CSS classes and SVG path data."""


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: int
    end: int

    @classmethod
    def spanning(cls, low: float, high: float, start: int, end: int) -> _Axis:
        low, high = float(low), float(high)
        margin = 0 if high - low > 1e-6 * abs(high) else abs(high) / 10 or 1
        return cls(low - margin, high + margin, start, end)

    def at(self, values: np.ndarray) -> np.ndarray:
        return self.start + (values.astype("float64") - self.low) * ((self.end - self.start) / (self.high - self.low))

    def ticks(self, limit: int) -> list[tuple[float, str]]:
        rough = (self.high - self.low) / limit
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(power * factor for factor in (1, 2, 5, 10, 20) if power * factor >= rough)
        values = np.arange(math.ceil(self.low / step), math.floor(self.high / step) + 1) * step
        return list(zip(self.at(values).round(1).tolist(), (f"{value:.6g}" for value in values), strict=True))


def _axes(width: int, height: int, across: Sequence[float], up: Sequence[float]) -> tuple[_Axis, _Axis]:
    return (
        _Axis.spanning(across[0], across[1], LEFT, width - RIGHT_MARGIN),
        _Axis.spanning(up[0], up[1], height - BOTTOM_MARGIN, TOP),
    )


def _path(x: np.ndarray, y: np.ndarray, point: str = "%.1f %.1f ") -> str:
    return point * len(x) % tuple(np.column_stack([x, y]).ravel().tolist())


def _line(x: np.ndarray, y: np.ndarray) -> str:
    return "M" + _path(x, y)


def _dots(x: np.ndarray, y: np.ndarray) -> str:
    return _path(x.round().astype(int), y.round().astype(int), "M%d %dh0")


def _range(samples: Sequence[np.ndarray]) -> tuple[float, float]:
    values = np.sort(np.concatenate(samples))
    cut = int(len(values) * TAIL)
    return values[cut], values[-1 - cut]


def spectra(means: Mapping[str, Sequence[float | None]], bands: BandSet) -> Chart | None:
    """Mean value against wavelength or, if any is unknown, against band."""
    series = {name: np.array(values, "float64") for name, values in means.items()}
    series = {name: values for name, values in series.items() if np.isfinite(values).all()}
    if not series:
        return None
    width, height, count = 360, 210, len(bands.bands)
    by_wavelength = bands.wavelengths_known
    places = np.array([band.wavelength_um for band in bands.bands] if by_wavelength else range(1, count + 1), "float64")
    order, values = places.argsort(), np.concatenate(list(series.values()))
    margin = np.ptp(places) / 20
    across = (places.min() - margin, places.max() + margin)
    x, y = _axes(width, height, across, (min(0, values.min()), max(0, values.max()) * 1.08))
    ticks = x.ticks(7)
    if not by_wavelength and count <= MAX_NAMED_BANDS:
        ticks = list(zip(x.at(places).round(1).tolist(), (band.name[:MAX_LABEL] for band in bands.bands), strict=True))
    paths = []
    for name, line in series.items():
        points = x.at(places[order]), y.at(line[order])
        paths += [(f"line {name}", _line(*points))] + [(f"marks {name}", _dots(*points))] * (count <= MAX_MARKED_BANDS)
    return Chart("by wavelength in µm" if by_wavelength else "by band", width, height, ticks, y.ticks(5), paths)


def histogram(title: str, images: Series, quantum: float = 0) -> Chart | None:
    """Percent of pixels per bin, for one band of each image. `quantum` is the step between stored values."""
    samples = {name: thinned(image, HISTOGRAM_PIXELS) for name, image in images.items()}
    samples = {name: kept for name, values in samples.items() if (kept := values[np.isfinite(values)]).size}
    if not samples:
        return None
    width, height = 270, 150
    x, _ = _axes(width, height, _range(list(samples.values())), (0, 1))
    first, size = x.low, (x.high - x.low) / (BINS - 1e-3)
    if quantum:  # bins that held unequal numbers of stored values would draw a comb
        first, size = first - quantum / 2, math.ceil((x.high - x.low + quantum) / BINS / quantum) * quantum
    count = int((x.high - first) / size) + 1
    shares = {}
    for name, values in samples.items():
        bins = ((values.astype("float64") - first) / size + 1).clip(0, count + 1).astype("intp")
        shares[name] = np.bincount(bins, minlength=count + 2)[1:-1] * (100 / len(values))
    edges = first + size * np.arange(count + 1)
    x, y = _axes(width, height, (edges[0], edges[-1]), (0, 1.05 * max(share.max() for share in shares.values())))
    across = x.at(np.concatenate([edges[:1], edges[:-1] + size / 2, edges[-1:]]))
    paths = [
        (f"line area {name}", _line(across, y.at(np.concatenate([[0], share, [0]])))) for name, share in shares.items()
    ]
    return Chart(title, width, height, x.ticks(6), y.ticks(5), paths)


def scatter(title: str, reference: np.ndarray, images: Series) -> Chart | None:
    """The same pixels of one band of each image, against the reference."""
    points = np.stack([thinned(image, HISTOGRAM_PIXELS) for image in (reference, *images.values())])
    points = points[:, np.isfinite(points).all(0)]
    if not points.size:
        return None
    width, height = 270, 244
    limits = _range([points.ravel()])
    x, y = _axes(width, height, limits, limits)
    if points.shape[1] > SCATTER_PIXELS:
        points = points[:, np.linspace(0, points.shape[1] - 1, SCATTER_PIXELS).astype("intp")]
    inside = (points >= x.low) & (points <= x.high)
    ends = np.array([x.low, x.high])
    paths = [("diagonal", _line(x.at(ends), y.at(ends)))]
    for row, name in enumerate(images, 1):
        kept = inside[0] & inside[row]
        paths.append((f"dots {name}", _dots(x.at(points[0, kept]), y.at(points[row, kept]))))
    return Chart(title, width, height, x.ticks(6), y.ticks(5), paths)
