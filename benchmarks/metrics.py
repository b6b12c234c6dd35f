"""PSNR, SSIM, SAM and ERGAS of a large scene: `rsdehaze compare` beside scikit-image and NumPy on whole arrays.

    python benchmarks/metrics.py [--size 8192] [--folder DIR]

Both run as whole processes, imports and reading included, on a generated pair of four-band files. The target
at 8192 is a ratio of 3 in under 1 GiB. The files take 1 GiB of disk there, and the baseline 6 GiB of memory.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from processes import measure

METRICS = ("psnr", "ssim", "sam", "ergas")
BLOCK = 512


def generate(folder: Path, size: int) -> None:
    import numpy as np
    import rasterio

    profile = {"driver": "GTiff", "count": 4, "dtype": "uint16", "height": size, "width": size, "tiled": True}
    profile |= {"blockxsize": BLOCK, "blockysize": BLOCK, "crs": "EPSG:32633"}
    profile["transform"] = rasterio.Affine(10, 0, 500_000, 0, -10, 5_000_000)
    random = np.random.default_rng(0)
    with (
        rasterio.open(folder / "result.tif", "w", **profile) as result,
        rasterio.open(folder / "reference.tif", "w", **profile) as reference,
    ):
        for dataset in (result, reference):
            dataset.descriptions, dataset.scales = ("B02", "B03", "B04", "B08"), [1e-4] * 4
        for _, window in result.block_windows(1):
            fields = random.integers(300, 3500, (4, BLOCK // 16, BLOCK // 16)).repeat(16, 1).repeat(16, 2)
            ground = (fields + random.integers(0, 200, fields.shape))[:, : window.height, : window.width]
            reference.write(ground.astype("uint16"), window=window)
            result.write((0.9 * ground + random.integers(100, 300, ground.shape)).astype("uint16"), window=window)


def baseline(folder: Path) -> None:
    """In float32, where scikit-image is quickest."""
    import numpy as np
    import rasterio
    from skimage.metrics import peak_signal_noise_ratio, structural_similarity

    def reflectance(name: str) -> np.ndarray:
        with rasterio.open(folder / name) as dataset:
            return dataset.read(out_dtype="float32") * np.float32(1e-4)

    result, reference = reflectance("result.tif"), reflectance("reference.tif")
    window = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False}
    ssim = structural_similarity(reference, result, data_range=1, channel_axis=0, **window)
    psnr = peak_signal_noise_ratio(reference, result, data_range=1)
    cosine = (result * reference).sum(0) / (np.linalg.norm(result, axis=0) * np.linalg.norm(reference, axis=0))
    sam = np.degrees(np.arccos(cosine.clip(-1, 1))).mean(dtype="float64")
    squared = ((result - reference) ** 2).mean((1, 2), dtype="float64")
    ergas = 100 * np.sqrt((squared / reference.mean((1, 2), dtype="float64") ** 2).mean())
    print(json.dumps(dict(zip(METRICS, map(float, (psnr, ssim, sam, ergas)), strict=True))))


def measured(*arguments: object) -> dict[str, float]:
    cost = measure([sys.executable, *arguments])
    scores = json.loads(cost.printed)
    costs = {"seconds": cost.seconds, "CPU seconds": cost.cpu_seconds, "peak MiB": cost.peak_mib}
    return costs | {name: scores[name] for name in METRICS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--folder", type=Path, help="where the temporary files go")
    parser.add_argument("--step", choices=["generate", "baseline"], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        return (
            generate(arguments.folder, arguments.size) if arguments.step == "generate" else baseline(arguments.folder)
        )
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        # A child's peak memory starts from its parent's, so this process loads nothing.
        step = [__file__, "--size", str(arguments.size), "--folder", folder, "--step"]
        subprocess.run([sys.executable, *step, "generate"], check=True)
        files = [Path(folder, name) for name in ("result.tif", "reference.tif")]
        ours = measured("-m", "rsdehaze", "compare", *files, "--metric", ",".join(METRICS), "--device", "cpu", "--json")
        theirs = measured(*step, "baseline")
    print(f"{f'{arguments.size} x {arguments.size} x 4':<18}{'rsdehaze':>12}{'scikit-image':>14}{'ratio':>9}")
    for name, value in ours.items():
        print(f"{name:<18}{value:>12.5g}{theirs[name]:>14.5g}{theirs[name] / value:>9.3f}")
    if any(abs(theirs[name] / ours[name] - 1) > 1e-3 for name in METRICS):
        sys.exit("the scores differ by more than 0.1%")


if __name__ == "__main__":
    main()
