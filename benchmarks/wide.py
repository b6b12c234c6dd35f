"""Every command and public function on a chip and a large scene, each beside its floor.

    python benchmarks/wide.py [--size 8192] [--rounds 1] [-- WORD ...]

The floor is the imports plus a plain copy of the same files. Words choose the rows that contain them. Run it on
an idle machine; it prints a Markdown table. The inputs take about 8 GiB of the temporary folder.
A series has 12 dates of half the side.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from processes import RSDEHAZE, measure, python
from scenes import FOLDER, STORAGE, generated

CHIP = 256
CHUNKS = {"band": -1, "y": 2048, "x": 2048}
FLOOR = [sys.executable, Path(__file__).resolve().with_name("floor.py")]
DISCARD = "lambda lazy: lazy.data.map_blocks(lambda block: block[..., :1, :1], dtype=lazy.dtype).sum().compute()"


def lists(size: int) -> tuple[Path, Path]:
    """A table of one pair, and a file of boxes."""
    pairs, boxes = FOLDER / f"pairs-{size}.csv", FOLDER / f"boxes-{size}.geojson"
    pairs.write_text(f"hazy,clear\n{generated('hazy', size)},{generated('clear', size)}\n")
    rings = ([[x, 0], [x + 5, 0], [x + 5, 5], [x, 5], [x, 0]] for x in range(0, 10 * size, 10))
    shapes = ({"type": "Polygon", "coordinates": [ring]} for ring in rings)
    features = [{"type": "Feature", "properties": {"score": 0.9}, "geometry": shape} for shape in shapes]
    boxes.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return pairs, boxes


def hazy_dates(folder: Path) -> list[str]:
    """A mosaic stops looking at the first clear date, so those are left out."""
    return [str(path) for number, path in enumerate(sorted(folder.iterdir())) if number % 3]


def jobs(size: int) -> Iterator[tuple[str, str, int, object]]:
    """Name, kind and size of its input, and a function from that input to the command."""

    def command(*words: object) -> object:
        return lambda scene: [*RSDEHAZE, *(scene if word is ... else word for word in words)]

    def call(code: str) -> object:
        return lambda scene: python(f"import rsdehaze as r, rioxarray; scene = {str(scene)!r}; use = {DISCARD}; {code}")

    clear, (pairs, boxes), run = generated("clear", size), lists(size), ("run", ..., "out.tif")
    commands = {
        "info": command("info", ...),
        "run": command(*run),
        "run --method dcp": command(*run, "--method", "dcp"),
        "run --reference": command(*run, "--reference", clear),
        "run --layers": command(*run, "--layers"),
        "run --polygons": command(*run, "--polygons"),
        "run --cog": command(*run, "--cog"),
        "batch": command("batch", ..., "--out-dir", "."),
        "render, COG": command("render", ..., "out.tif"),
        "render, JPEG": command("render", ..., "out.jpg"),
        "simulate": command("simulate", ..., "out.tif"),
        "compare": command("compare", ..., clear),
        "benchmark": command("benchmark", pairs, "--method", "physnet"),
        "detections": command("detections", boxes, boxes, boxes),
        "train, 30 steps": command("train", pairs, "w.safetensors", "--fine-tune", "--steps", 30),
        "dehaze_file": lambda scene: python(f"import rsdehaze; rsdehaze.dehaze_file({str(scene)!r}, 'out.tif')"),
        "open_scene": call("use(r.open_scene(scene))"),
        "dehaze, open_scene": call("use(r.dehaze(r.open_scene(scene)))"),
        "dehaze, rioxarray": call(f"use(r.dehaze(rioxarray.open_rasterio(scene, chunks={CHUNKS}, lock=False)))"),
        "dehaze, in memory": call("r.dehaze(rioxarray.open_rasterio(scene).load())"),
        "estimate_haze": call("r.estimate_haze(r.open_scene(scene)).haze_amount.mean().compute()"),
        "haze.plot": call("import rsdehaze.xarray; r.open_scene(scene).haze.plot().savefig('out.png')"),
    }
    if size == CHIP:
        commands |= {
            "--help": command("--help"),
            "methods": command("methods"),
            "demo": command("demo", "--size", size),
        }
    yield from ((name, "hazy", size, make) for name, make in commands.items())
    batch, cube = ("batch", ..., "--out-dir", "."), "use(r.dehaze(r.open_series(scene), {}))".format
    series = {
        "series, each date alone": command(*batch),
        "series, batch --series": command(*batch, "--series"),
        "series, batch --series --fill": command(*batch, "--series", "--fill"),
        "series, cube, neighbours=0": call(cube("neighbours=0")),
        "series, cube": call(cube("")),
        "series, cube, fill": call(cube("fill=True")),
        "series, mosaic": lambda dates: [*RSDEHAZE, "mosaic", *hazy_dates(dates), "out.tif"],
        "series, composite": lambda dates: call(f"use(r.composite(r.open_series({hazy_dates(dates)})))")(dates),
    }
    yield from ((name, "series", max(CHIP, size // 2), make) for name, make in series.items())
    for kind in (*STORAGE, "JPEG 2000", "mostly nodata", "200 bands"):
        # With fifty times the bands, an eighth of the side holds about as many values.
        yield f"run, {kind}", kind, max(CHIP, size // 8) if kind == "200 bands" else size, command(*run)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--size", type=int, default=8192)
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    rows: dict[str, list[str]] = {}
    floors: dict[tuple, float] = {}
    for scale in (CHIP, arguments.size):
        for name, kind, side, make in jobs(scale):
            if not arguments.words or any(word in name for word in arguments.words):
                copy = (*FLOOR, generated(kind, side), *(["--cog"] if "cog" in name.lower() else []))
                if copy not in floors:
                    floors[copy] = measure(list(copy), 3 if kind == "hazy" else arguments.rounds).seconds
                cost = measure(make(generated(kind, side)), arguments.rounds)
                rows.setdefault(name, []).append(f"{cost.seconds:.2f} | {cost.seconds / floors[copy]:.1f}")
                rows[name] += [f"{cost.peak_mib:.0f}"] if scale != CHIP else []
    print("| Job | Chip, s | x floor | Large, s | x floor | Peak MiB |\n" + "|---" * 6 + "|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(cells)} |{' | | |' if len(cells) == 1 else ''}")
