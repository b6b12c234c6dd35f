"""Whether radar helps lfdnet: the same training with and without it, scored on a place that was left out.

    python benchmarks/radar.py FOLDER [--steps 1000] [--seeds 1]

FOLDER holds dates.csv with `site`, `date` and `sky`, and SITE/DATE.tif with SITE/radar/DATE.tif. Each site with radar
is left out in turn. Pairs are the clear dates under simulated haze. It prints the mean PSNR as a Markdown table.
"""

import argparse
import tempfile
from itertools import count, product
from pathlib import Path

import rsdehaze
from rsdehaze.io.tables import read_table, write_table

AMOUNTS = {"thin": 1, "thick": 2.5}
# A scene whose blue rises by more than this on average is overcast, and is left out.
MAX_RISE = 0.2
DRAWS = 6
SCENES = {"level": "sr", "offset": 0}
KINDS = (["aerosol", "thin-cloud"], ["thin-cloud"], ["smoke"])


def simulated_pairs(data: Path, folder: Path) -> list[dict[str, object]]:
    pairs: list[dict[str, object]] = []
    seeds = count()
    for row in read_table(data / "dates.csv", "site", "date", "sky"):
        clear = data / row["site"] / f"{row['date']}.tif"
        radar = clear.parent / "radar" / clear.name
        if row["sky"] != "clear" or not radar.exists():
            continue
        for haze, draw in product(AMOUNTS, range(DRAWS)):
            seed = next(seeds)
            hazy, kinds = folder / f"{seed}.tif", KINDS[draw % len(KINDS)]
            rsdehaze.simulate(clear, hazy, kinds, amount=AMOUNTS[haze], patchy=draw % 2 == 1, seed=seed, **SCENES)
            if rsdehaze.compare(hazy, clear, metrics="bands", **SCENES)["bands"][0]["bias"] < MAX_RISE:
                pairs.append({"hazy": hazy, "clear": clear, "radar": radar, "place": row["site"], "haze": haze})
    return pairs


def measure(data: Path, folder: Path, steps: int, seeds: int) -> None:
    pairs, training, test = simulated_pairs(data, folder), folder / "training.csv", folder / "test.csv"
    print("| Left out | Seed | Haze | Pairs | Input | Without radar | With radar |\n" + "|---" * 7 + "|")
    for place, seed in product(sorted({pair["place"] for pair in pairs}), range(seeds)):
        write_table(training, [pair for pair in pairs if pair["place"] != place])
        write_table(test, [pair for pair in pairs if pair["place"] == place])
        methods = []
        for with_radar in (False, True):
            weights = folder / f"{place}-{seed}-{with_radar}.safetensors"
            recipe = {"steps": steps, "batch_size": 4, "learning_rate": 0.005, "seed": seed}
            rsdehaze.train(training, weights, "lfdnet", with_radar=with_radar, **recipe, **SCENES)
            methods.append(f"lfdnet,weights={weights}" + ",radar=yes" * with_radar)
        summary = rsdehaze.benchmark(test, methods, metrics="psnr", **SCENES)["summary"]
        for haze in AMOUNTS:
            rows = [row for row in summary if row["group"] == f"{haze} haze"]
            scores = " | ".join([str(rows[0]["pairs"]), *(f"{row['psnr']:.2f}" for row in rows)])
            print(f"| {place} | {seed} | {haze} | {scores} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        measure(arguments.folder.resolve(), Path(scratch), arguments.steps, arguments.seeds)
