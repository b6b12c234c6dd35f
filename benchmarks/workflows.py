"""The xarray route, an area of interest, a batch of chips and a full Sentinel-2 product, against plain runs.

    python benchmarks/workflows.py [--size 8192] [--rounds 3] [--no-product]

All but the product are timed after the imports. Run it on an idle machine.
"""

import argparse
import statistics

from processes import RSDEHAZE, measure, python
from scenes import generated

SET_UP = """
import dask.array, distributed, pathlib, rioxarray, shutil, threading, time, rsdehaze as r
scene, chip = {scene!r}, {chip!r}
r.dehaze_file(chip, "warm.tif", aoi="500000,4999000,501000,5000000")
r.dehaze(r.open_scene(chip)).compute()
chips = [shutil.copy(chip, f"{{number}}.tif") for number in range(100)]
start = time.perf_counter()
{job}
print(time.perf_counter() - start)
"""
RIOXARRAY = "rioxarray.open_rasterio(scene, chunks={'band': -1, 'y': 2048, 'x': 2048}, lock=False)"
SAVE = ".rio.to_raster('out.tif', tiled=True, blockxsize=512, blockysize=512, lock=threading.Lock())"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-product", action="store_true")
    arguments = parser.parse_args()
    inputs = {"scene": str(generated("hazy", arguments.size)), "chip": str(generated("hazy", 256))}
    left, top, side = 500_000 + 4 * arguments.size, 5_000_000 - 4 * arguments.size, arguments.size
    jobs = {
        "dehaze_file": "r.dehaze_file(scene, 'out.tif')",
        "open_scene, dehaze, to_raster": f"r.dehaze(r.open_scene(scene)){SAVE}",
        "open_rasterio, dehaze, to_raster": f"r.dehaze({RIOXARRAY}){SAVE}",
        "an area of 1%": f"r.dehaze_file(scene, 'out.tif', aoi=({left}, {top - side}, {left + side}, {top}))",
        "a batch of 100 chips of 256 px": "r.batch(chips, 'out')",
    }
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(arguments.rounds):
        for name, job in jobs.items():
            times[name].append(float(measure(python(SET_UP.format(job=job, **inputs))).printed.split()[-1]))
    print("| Job | Seconds | x dehaze_file |\n|---|---|---|")
    for name, seconds in times.items():
        median = statistics.median(seconds)
        print(f"| {name} | {median:.2f} | {median / statistics.median(times['dehaze_file']):.2f} |", flush=True)
    if not arguments.no_product:
        cost = measure([*RSDEHAZE, "run", generated("Sentinel-2", 10980), "out.tif"])
        print(f"\nSentinel-2 L1C, 10980 x 10980 x 13: {cost.seconds:.0f} s, peak {cost.peak_mib:.0f} MiB")
