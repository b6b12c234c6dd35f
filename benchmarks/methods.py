"""Time every method as a whole process, with its peak memory, beside OpenCV or scikit-image where they have it.

    python benchmarks/methods.py [--scene FILE [--guide FILE]] [--size 8192] [--rounds 1] [METHOD ...]

Without --scene it generates a four-band uint16 scene. Run it on an idle machine; it prints a Markdown table.
The equivalents read the whole scene, work band by band where that applies, and write a GeoTIFF of the same type.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
RSDEHAZE = [sys.executable, "-m", "rsdehaze"]
EQUIVALENT = [sys.executable, str(HERE / "method_equivalents.py")]
# Further rows for a method, by their parameter.
VARIANTS = {"match": ["mode=histogram"], "dcp-he": ["refine=gaussian", "scales=3"], "weather": ["kind=sand"]}
BLOCK = 512


def write_scenes(folder: Path, size: int) -> None:
    """clear.tif, hazy.tif, and cirrus.tif, in which the cirrus band takes the place of the near infrared."""
    import numpy as np
    import rasterio

    from rsdehaze.simulation.landscape import coastal_farmland

    wavelengths = np.array([0.492, 0.56, 0.665, 0.833])
    grounds = [coastal_farmland(seed, wavelengths, (BLOCK, BLOCK)).numpy().clip(0.002, 1) for seed in range(4)]
    profile = {"width": size, "height": size, "count": 4, "dtype": "uint16", "nodata": 0, "crs": "EPSG:32633"}
    profile |= {"transform": rasterio.Affine(10, 0, 5e5, 0, -10, 5e6), "blockxsize": BLOCK, "blockysize": BLOCK}
    for name in ("clear", "hazy", "cirrus"):
        with rasterio.open(folder / f"{name}.tif", "w", driver="GTiff", tiled=True, **profile) as scene:
            scene.descriptions, scene.scales = ["B02", "B03", "B04", "B10" if name == "cirrus" else "B08"], [1e-4] * 4
            for (row, column), window in scene.block_windows(1):
                y, x = np.ogrid[window.toslices()]
                depth = (name != "clear") * (0.35 + 0.25 * np.sin(x / 700) * np.cos(y / 450))
                transmission = np.exp(-depth * 0.49 / wavelengths[:, None, None])
                ground = grounds[(3 * row + column) % len(grounds)][:, : window.height, : window.width]
                values = ground * transmission + 0.24 * (1 - transmission)
                if name == "cirrus":
                    values[3] = 0.05 * depth
                scene.write((values * 1e4).round().astype("uint16"), window=window)


def measure(command: list, rounds: int) -> str:
    """Table cells: median wall and CPU seconds and peak MiB, or why the command failed."""
    runs = []
    for _ in range(rounds):
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
            message = process.stderr.read().strip().rpartition("\n")[2]
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            return f"{message or 'killed'} | |"
        mebibytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        runs.append((time.perf_counter() - start, usage.ru_utime + usage.ru_stime, mebibytes))
    wall, cpu, memory = zip(*runs, strict=True)
    return f"{statistics.median(wall):.1f} | {statistics.median(cpu):.1f} | {max(memory):.0f}"


def compare(arguments: argparse.Namespace, folder: Path) -> None:
    scene, guide, target = arguments.scene, arguments.guide, folder / "out.tif"
    if scene is None:
        # In a process of its own, because a child's peak memory starts at its parent's.
        subprocess.run([sys.executable, __file__, f"--size={arguments.size}", f"--write={folder}"], check=True)
        scene, guide = folder / "hazy.tif", folder / "clear.tif"
    listed = json.loads(subprocess.check_output([*RSDEHAZE, "methods", "--json"]))
    libraries = {} if arguments.alone else json.loads(subprocess.check_output(EQUIVALENT))
    print("| Method | Seconds | CPU seconds | Peak MiB | Equivalent | Seconds | CPU seconds | Peak MiB |")
    print("|---" * 8 + "|")
    for name in arguments.methods or [method["name"] for method in listed if method["name"] != "auto"]:
        source = folder / "cirrus.tif" if name == "cirrus" and arguments.scene is None else scene
        command = [*RSDEHAZE, "run", source, target, "--method", name, "--overwrite", "-q", "-j", arguments.workers]
        command += ["--guide", guide] if name == "match" and guide else []
        for parameter in [None, *VARIANTS.get(name, [])]:
            label = f"{name} {parameter}" if parameter else name
            ours = measure(command + (["--param", parameter] if parameter else []), arguments.rounds)
            theirs = "| | |"
            if label in libraries:
                equivalent = [*EQUIVALENT, label, source, target, *([guide] if guide else [])]
                theirs = f"{libraries[label]} | {measure(equivalent, arguments.rounds)}"
            print(f"| `{label}` | {ours} | {theirs} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("methods", nargs="*", metavar="METHOD", help="default: all")
    parser.add_argument("--scene", type=Path, help="uint16, with blue, green and red first")
    parser.add_argument("--guide", type=Path, help="a clear scene on its grid, for match")
    parser.add_argument("--size", type=int, default=8192, help="of the generated scene")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--workers", default="2")
    parser.add_argument("--alone", action="store_true", help="leave out the equivalents, which need several GiB")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.write:
        write_scenes(given.write, given.size)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            compare(given, Path(scratch))
