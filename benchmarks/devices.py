"""Check that a GPU gives the CPU's pixels, and time both.

    python benchmarks/devices.py [--device cuda] [--size 8192] [METHOD ...]

"Pixel maths" is every tile of a scene that is already in memory, with its transfers to and from the device; the
target for 8192 x 8192 x 4 on an H100 is 0.2 s. Exits 1 if the devices differ by more than 2 DN.
"""

import argparse
import sys
import tempfile
import time

import numpy as np
import rasterio
from scenes import generated

import rsdehaze
from rsdehaze.ops.device import choose_device

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", default=["physnet", "dcp", "dcp-he"])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", type=int, default=8192)
    arguments = parser.parse_args()
    source, worst = generated("hazy", arguments.size), 0
    with rasterio.open(source) as scene:
        values, bands = scene.read(), scene.descriptions
    print("| Method | Device | Pixel maths, s | File to file, s | Largest difference, DN |\n" + "|---" * 5 + "|")
    for method in arguments.methods:
        results = []
        for device in dict.fromkeys(["cpu", str(choose_device(arguments.device))]):
            rsdehaze.dehaze(values[:, :2048, :2048], method, bands=bands, device=device)  # loads the kernels
            start = time.perf_counter()
            results.append(rsdehaze.dehaze(values, method, bands=bands, device=device))
            maths = time.perf_counter() - start
            with tempfile.TemporaryDirectory() as folder:
                whole = rsdehaze.dehaze_file(source, f"{folder}/out.tif", method, device=device)["timings"]["total_s"]
            difference = int((np.maximum(results[0], results[-1]) - np.minimum(results[0], results[-1])).max())
            worst = max(worst, difference)
            print(f"| {method} | {device} | {maths:.2f} | {whole:.2f} | {difference} |", flush=True)
    sys.exit(worst > 2)
