"""Generated inputs, kept in the temporary folder between runs. Each is made in a process of its own."""

import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(tempfile.gettempdir()) / "rsdehaze-benchmarks"
BLOCK = 512
FOUR_BANDS = {"B02": 0.492, "B03": 0.56, "B04": 0.665, "B08": 0.833}
DATES = 12
# Other ways of storing the hazy scene.
STORAGE = {
    "striped": {"tiled": False, "blockysize": 1},
    "striped LZW": {"tiled": False, "blockysize": 1, "compress": "lzw"},
    "band-interleaved": {"interleave": "band"},
    "DEFLATE": {"compress": "deflate", "predictor": 2, "zlevel": 1, "num_threads": "all_cpus"},
    "float32": {"dtype": "float32"},
}


def generated(kind: str, size: int) -> Path:
    """`kind` is clear, hazy, cirrus, mostly nodata, 200 bands, JPEG 2000, Sentinel-2, series, or a key of STORAGE."""
    folder = FOLDER / f"{kind}-{size}".replace(" ", "-")
    if not folder.exists():
        FOLDER.mkdir(exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=FOLDER))
        subprocess.run([sys.executable, __file__, kind, str(size), draft], check=True)
        draft.rename(folder)
    return next(path for path in folder.iterdir() if path.suffix != ".xml")


def write(kind: str, size: int, folder: Path, date: int | None = None) -> None:
    """Of the dates of a series, a third are clear, a third hazy, and a third hazy with cloud over a sixth."""
    import numpy as np
    import rasterio.shutil

    from rsdehaze.simulation.landscape import coastal_farmland

    if kind == "Sentinel-2":
        sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
        from tests.products import sentinel2

        sentinel2(folder, size=size, block=1024)
        return
    if kind == "series":
        (folder / "dates").mkdir()
        for number in range(DATES):
            write("hazy" if number % 3 else "clear", size, folder / "dates", number)
        return
    if kind == "JPEG 2000":
        rasterio.shutil.copy(generated("hazy", size), folder / "scene.jp2", "JP2OpenJPEG", reversible=True, quality=100)
        return
    bands = {f"{nm:.0f} nm": nm / 1000 for nm in np.linspace(420, 915, 200)} if kind == "200 bands" else FOUR_BANDS
    wavelengths = np.array(list(bands.values()), "float32")
    grounds = [coastal_farmland(seed, wavelengths, (BLOCK, BLOCK)).numpy().clip(0.002, 1) for seed in range(4)]
    profile = {"width": size, "height": size, "count": len(bands), "dtype": "uint16", "nodata": 0, "crs": "EPSG:32633"}
    profile |= {"transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6), "tiled": True}
    profile |= dict.fromkeys(["blockxsize", "blockysize"], 256 if kind == "200 bands" else BLOCK)
    profile |= STORAGE.get(kind, {})
    scale = 1 if kind == "float32" else 1e-4
    name = "scene" if date is None else np.datetime64("2024-05-01") + np.timedelta64(5 * date, "D")
    with rasterio.open(folder / f"{name}.tif", "w", driver="GTiff", **profile) as scene:
        scene.descriptions = [*list(bands)[:-1], "B10"] if kind == "cirrus" else list(bands)
        scene.scales = [scale] * len(bands)
        for top in range(0, size, BLOCK):
            y, x = (axis.astype("float32") for axis in np.ogrid[top : min(size, top + BLOCK), :size])
            row = np.dstack([grounds[(3 * top + left) // BLOCK % 4] for left in range(0, size, BLOCK)])
            x += 900 * (date or 0)
            depth = (kind != "clear") * (0.35 + 0.25 * np.sin(x / 700) * np.cos(y / 450))
            transmission = np.exp(-depth * 0.49 / wavelengths[:, None, None])
            values = row[:, : len(y), :size] * transmission + 0.24 * (1 - transmission)
            if date and date % 3 == 2:
                cloud = 0.6 + 0.1 * np.sin(x / 9) * np.sin(y / 7) + 0.02 * values
                values += (cloud - values) * (8 * np.sin(x / 110) * np.sin(y / 90) - 3.5).clip(0, 1)
            if kind == "cirrus":
                values[-1] = 0.05 * depth
            if kind == "mostly nodata":
                values *= x + y < size / 2
            values = values if scale == 1 else (values / scale).round()
            scene.write(values.astype(profile["dtype"]), window=((top, top + len(y)), (0, size)))


if __name__ == "__main__":
    write(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
