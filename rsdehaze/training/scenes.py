"""Reading the scenes and pairs to train on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from rsdehaze.errors import SourceError
from rsdehaze.evaluation.datasets import HAZE_LEVELS, SPLITS, find_pairs, twin_folders
from rsdehaze.io.opening import like, open_beside, open_file
from rsdehaze.io.radar import open_radar
from rsdehaze.io.tables import Pair, read_table
from rsdehaze.networks.physnet import as_reflectance
from rsdehaze.networks.radar import radar_planes
from rsdehaze.networks.slots import (
    BLUE,
    CIRRUS,
    GREEN,
    NIR,
    RED,
    SLOT_UM,
    SLOTS,
    TYPICAL_DARKEST,
    level_code,
    slot_bands,
)
from rsdehaze.ops.cells import Summary, pool
from rsdehaze.options import ReadOptions, checked
from rsdehaze.scene.radiometry import Radiometry
from rsdehaze.scene.scene import Scene
from rsdehaze.simulation.sky import ClearSky, per_band
from rsdehaze.training.ground import Ground
from rsdehaze.training.other_dates import CloudyScene
from tiling.grid import Window, lattices

RASTER_SUFFIXES = {".tif", ".tiff", ".vrt", ".jp2", ".png", ".jpg", ".jpeg", ".img"}
# Of a larger scene, 4 x 4 windows are kept, so memory does not grow with the scenes' size.
PIECE_PX, PIECES_A_SIDE = 384, 4
# In a real pair, a rise in reflectance beyond this is opaque cloud, which must stay as it is.
OPAQUE_RISE = 0.3


def read_clear_scenes(folder: Path, options: ReadOptions) -> list[Ground]:
    """Every raster in `folder` as ground to put haze on.

    An optional scenes.csv gives each `name` its `place`, `level` and `sensor`.
    """
    return _not_empty([one for piece in _pieces(folder, options) for one in _as_surface(*piece)], folder)


def read_scenes(folder: Path, options: ReadOptions) -> list[Ground]:
    """Every raster in `folder` as it is."""
    return _not_empty([piece for piece, _, _ in _pieces(folder, options)], folder)


def _not_empty(grounds: list[Ground], folder: Path) -> list[Ground]:
    if not grounds:
        raise SourceError(f"{folder} holds no scene with valid pixels")
    return grounds


def _pieces(folder: Path, options: ReadOptions) -> Iterator[tuple[Ground, Radiometry, bool]]:
    """Windows of the rasters that have valid pixels, and whether each is an aerial photograph."""
    if not folder.is_dir():
        raise SourceError(f"{folder} is not a folder")
    table = folder / "scenes.csv"
    rows = {row["name"]: row for row in read_table(table, "name")} if table.exists() else {}
    for path in sorted(path for path in folder.iterdir() if path.suffix.lower() in RASTER_SUFFIXES):
        row = rows.get(path.stem) or rows.get(path.name, {})
        with open_file(path, _with_level(options, row)) as scene:
            scene = scene.survey()[0]
            for window in _windows(scene):
                if (piece := _read(scene, window, row.get("place") or path.stem)).valid.any():
                    yield piece, scene.radiometry, row.get("sensor") == "naip"


def read_series(folder: Path, options: ReadOptions) -> tuple[list[Ground], list[CloudyScene]]:
    """The clear and the cloudy dates of several places.

    dates.csv gives each `site` and `date` its `sky`, and the scene is SITE/DATE.tif. An optional sites.csv gives
    each `site` its `level`.
    """
    table = folder / "sites.csv"
    sites = {row["site"]: row for row in read_table(table, "site")} if table.exists() else {}
    dates: dict[tuple[str, Window], list[tuple[bool, Ground, Radiometry]]] = defaultdict(list)
    for row in read_table(folder / "dates.csv", "site", "date", "sky"):
        stated = _with_level(options, sites.get(row["site"], {}))
        with open_file(folder / row["site"] / f"{row['date']}.tif", stated) as scene:
            scene = scene.survey()[0]
            radiometry = scene.radiometry
            if not radiometry.is_reflectance or not {BLUE, RED, NIR} <= slot_bands(scene.bands).keys():
                raise SourceError(f"{scene.header.name} must hold blue, red and near-infrared reflectance")
            for window in _windows(scene):
                piece = _read(scene, window, row["site"])
                dates[row["site"], window].append((row["sky"] == "clear", piece, radiometry))
    grounds, cloudy = [], []
    for pieces in dates.values():
        clear, every = [piece for is_clear, piece, _ in pieces if is_clear], [piece for _, piece, _ in pieces]
        cloudy += [CloudyScene.label(piece, clear, every) for is_clear, piece, _ in pieces if not is_clear]
        surfaces = [_as_surface(piece, radiometry, False)[0] for is_clear, piece, radiometry in pieces if is_clear]
        for index, surface in enumerate(surfaces):
            near = surfaces[max(0, index - 2) : index] + surfaces[index + 1 : index + 3]
            grounds.append(replace(surface, other_dates=tuple(near)))
    return grounds, cloudy


def holds_pairs(data: Path) -> bool:
    """Whether it is a table of pairs, or a folder with one or with subfolders of hazy and clear pictures."""
    if not data.is_dir() or (data / "pairs.csv").exists():
        return True
    return not any(path.suffix.lower() in RASTER_SUFFIXES for path in data.iterdir()) and bool(twin_folders(data))


def read_real_pairs(data: Path, options: ReadOptions, with_radar: bool = False) -> list[tuple[Ground, ...]]:
    """Hazy, clear and perhaps radar. Without a `place` column, pairs that share a clear scene are one place."""
    pairs: list[tuple[Ground, ...]] = []
    for pair in _training_pairs(data):
        with open_file(pair.hazy, _with_level(options, pair.columns)) as scene, open_beside(pair.clear, scene) as truth:
            scene = scene.survey()[0]
            truth = like(truth.survey()[0], scene)
            scene.radiometry.refuse_other_level(truth.radiometry, str(pair.clear))
            radars = _radar_of(pair, scene) if with_radar else {}
            for window in _windows(scene):
                hazy = _read(scene, window, pair.columns.get("place") or pair.clear.stem)
                radar = [replace(hazy, values=radars[window])] if with_radar else []
                pairs.append((hazy, _clear_twin(hazy, scene, truth, window), *radar))
    if not (pairs := [pair for pair in pairs if pair[1].valid.any()]):
        raise SourceError(f"the pairs in {data} share no valid pixels")
    if with_radar and len({len(pair[2].values) for pair in pairs}) > 1:
        raise SourceError(f"the radar files in {data} differ in their number of bands")
    return pairs


def _radar_of(pair: Pair, scene: Scene) -> dict[Window, torch.Tensor]:
    if pair.radar is None:
        raise SourceError(f"--with-radar needs a table with a file in the column `radar`, and {pair.hazy} has none")
    with open_radar(pair.radar, scene.header) as radar:
        return {window: radar_planes(torch.from_numpy(radar.read(window))) for window in _windows(scene)}


def _training_pairs(data: Path) -> list[Pair]:
    """Of a data set with splits only `train` is used, so that nothing is learnt from its test pictures."""
    if data.is_dir() and not (data / "pairs.csv").exists():
        folders = (hazy.relative_to(data) for hazy, _ in twin_folders(data))
        if any(part.lower() in SPLITS for folder in folders for part in folder.parts):
            return find_pairs(data, "train")
    return find_pairs(data)


def _with_level(options: ReadOptions, row: dict[str, str]) -> ReadOptions:
    stated = row.get("level", "").lower()  # a benchmark's table may give the level of haze there
    return replace(options, level=options.level or (None if stated in ("", *HAZE_LEVELS) else checked("level", stated)))


def _windows(scene: Scene) -> list[Window]:
    return next(lattices(scene.header.shape, PIECE_PX, PIECES_A_SIDE))


def _read(scene: Scene, window: Window, place: str) -> Ground:
    """In the scene's working units."""
    bands, radiometry = slot_bands(scene.bands), scene.radiometry
    if not bands.keys() & {BLUE, GREEN, RED}:
        raise SourceError(f"{scene.header.name} has no visible band of known wavelength; pass --bands or --sensor")
    pixels = scene.read(window)
    valid = np.ones(window.shape, bool)
    values = np.zeros((len(SLOTS), *window.shape), "float32")
    for slot, band in bands.items():
        valid &= True if pixels.valid is None else pixels.valid[band]
        values[slot] = np.where(valid, pixels.values[band], 0) * radiometry.scales[band] + radiometry.offsets[band]
    return Ground(
        torch.from_numpy(values),
        torch.from_numpy(valid),
        frozenset(bands),
        place,
        level_code(radiometry),
        is_picture=radiometry.level == "display",
    )


def _clear_twin(hazy: Ground, scene: Scene, truth: Scene, window: Window) -> Ground:
    image = truth.image(window)
    valid = hazy.valid & torch.from_numpy(np.isfinite(image[0]))
    values, spectral = hazy.values.clone(), scene.bands.having("spectral")
    for slot, band in slot_bands(scene.bands).items():
        if band in spectral:
            values[slot] = torch.where(valid, torch.from_numpy(image[spectral.index(band)]), 0)
    if truth.radiometry.is_reflectance:
        values = torch.where((hazy.values - values)[BLUE : RED + 1].amax(0) > OPAQUE_RISE, hazy.values, values)
    return replace(hazy, values=values, valid=valid, slots=hazy.slots - {CIRRUS})


def _as_surface(piece: Ground, radiometry: Radiometry, aerial: bool) -> list[Ground]:
    """A clear piece as surface reflectance, estimated where it is at another level. A picture stays as it is."""
    # Ground with nothing dark in it, such as sand and snow, looks like haze.
    piece = replace(piece, deceptive=radiometry.is_reflectance and bool(piece.values[RED].median() > 0.22))
    if piece.is_picture or radiometry.level == "sr":
        return [piece]
    summary, values = Summary.of(pool(piece.values, piece.valid.expand_as(piece.values))), piece.values
    if radiometry.level == "toa":
        # The darkest ground is taken to be about half as bright in blue as in red; the rest is sky.
        blue, red = (float(summary.darkest[slot]) for slot in (BLUE, RED))
        sky = ClearSky(float(np.clip(min((blue - 0.5 * red) / 0.82, blue - 0.006), 0.055, 0.118)))
        return [replace(piece, values=torch.cat([sky.remove(values[:CIRRUS], SLOT_UM[:CIRRUS]), values[CIRRUS:]]))]
    scale, _ = as_reflectance(summary, torch.tensor(True))
    # One scale for the visible bands keeps the ground's colour.
    scale[BLUE : RED + 1] = scale[GREEN] * per_band([0.85, 1, 1.1])
    surface = (values - summary.darkest) * scale + TYPICAL_DARKEST[BLUE]
    # Where much is saturated, what is left is not ordinary land and would be scaled wrongly.
    grounds = [replace(piece, values=surface, slots=piece.slots - {CIRRUS})] if piece.valid.float().mean() > 0.8 else []
    if aerial:  # stretched for viewing, so it also serves as a picture
        grounds.append(replace(piece, values=values / (255 * radiometry.scales[0]), is_picture=True))
    return grounds
