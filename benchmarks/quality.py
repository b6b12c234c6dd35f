"""The figures of the model card that `rsdehaze benchmark` does not give.

    python benchmarks/quality.py CLEAR_FOLDER PAIRS_CSV [--weights FILE] [--dropout]

CLEAR_FOLDER is the training folder, of which the places held out by the weights are used. The pairs are
Sentinel-2. --dropout also fine-tunes a copy with dropout, to compare its spread with the predicted one.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

import rsdehaze
from rsdehaze.io.tables import read_pairs, read_table
from rsdehaze.networks.physnet import Residual
from rsdehaze.networks.weights import Weights
from rsdehaze.options import ReadOptions
from rsdehaze.simulation.landscape import Painter
from rsdehaze.training.examples import Simulated
from rsdehaze.training.ground import generate
from rsdehaze.training.loop import Recipe, Trainer
from rsdehaze.training.scenes import read_clear_scenes

FOUR = {"B02": "blue", "B03": "green", "B04": "red", "B08": "nir"}
DROPOUT, DROPOUT_STEPS, DROPOUT_PASSES = 0.1, 600, 12


def opened(path, four=False):
    scene = rsdehaze.open_scene(path).load()
    names = [name for name in scene.band.values if name in (*FOUR, *FOUR.values())]
    return scene.sel(band=names) if four else scene


def before_and_after(scene, **options):
    """Reflectance (or the share of 8-bit white) of the bands that are corrected."""
    kept = [name for name in scene.band.values if name not in ("B09", "B10", "nir09", "cirrus")]
    scale = 1 / 255 if scene.dtype == "uint8" else scene.attrs["scale_factor"]
    return (
        data.sel(band=kept) * scale + scene.attrs["add_offset"] for data in (scene, rsdehaze.dehaze(scene, **options))
    )


def psnr(first, second):
    return -10 * np.log10(max(float(((first - second) ** 2).mean()), 1e-8))


def ndvi(scene):
    red, nir = (scene.sel(band=short if short in scene.band else FOUR[short]).values for short in ("B04", "B08"))
    return (nir - red) / np.maximum(nir + red, 0.01)


def comparable(hazy, clear):
    rise = (hazy - clear).sel(band="B02").values
    return (hazy > 0).all("band").values & (clear > 0).all("band").values & (rise < 0.25) & (rise > -0.1)


def held_out(folder, weights, options):
    print("| Clear scene | Cover | PSNR | Four bands, level unstated | NDVI shift |\n|---|---|---|---|---|")
    for row in read_table(folder / "scenes.csv", "name"):
        if row["place"] in weights.description["data"]["held_out"]:
            path = folder / f"{row['name']}.tif"
            whole, four = (tuple(before_and_after(opened(path, subset), **options)) for subset in (False, True))
            shift = np.mean(ndvi(whole[1]) - ndvi(whole[0]))
            print(f"| {row['name']} | {row['land_cover']} | {psnr(*whole):.0f} | {psnr(*four):.0f} | {shift:+.4f} |")


def water(folder, options):
    shifts = {}
    for name in (
        "s2_brazil_coast_sr",
        "s2_brazil_coast_toa",
        "s2_beirut",
        "s2_sundarbans",
        "l8_mahajamba",
        "s2_aquileia",
    ):
        before, after = before_and_after(opened(folder / f"{name}.tif"), **options)
        shifts[name] = float((after - before).values[:, ndvi(before) < -0.05].mean())
    painter = Painter(np.random.default_rng(99), np.array([0.49, 0.56, 0.665, 0.84]), (256, 256))
    seas = [painter.water().numpy() for _ in range(20)]
    shifts["worst of 20 generated seas"] = max(
        (float((rsdehaze.dehaze(sea, bands=list(FOUR), level="sr", **options) - sea).mean()) for sea in seas), key=abs
    )
    print("\nMean shift over water:", ", ".join(f"{name} {shift:+.4f}" for name, shift in shifts.items()))


def real_pairs(pairs, options):
    errors, gains, spared = [], [], []
    for pair in pairs:
        for four in (False, True)[: 1 + (pair.columns["level"] == "toa")]:
            (hazy, restored), (clear, kept) = (
                before_and_after(opened(path, four), **options) for path in (pair.hazy, pair.clear)
            )
            where = comparable(hazy, clear)
            if four:
                before, after, harm = (
                    psnr(one.values[:, where], clear.values[:, where]) for one in (hazy, restored, kept)
                )
                gains.append(after - before)
                spared.append(harm)
            else:
                errors.append([np.abs(ndvi(one) - ndvi(clear))[where].mean() for one in (hazy, restored)])
    print("NDVI error on the pairs: {:.4f} before, {:.4f} after".format(*np.mean(errors, 0)))
    print(f"Four-band toa pairs: mean gain {np.mean(gains):.2f} dB, least {min(gains):.2f}")
    print(f"Their clear scenes: at least {min(spared):.1f} dB")


def uncertainty(pairs, folder, weights, options, with_dropout):
    """Rank correlation of each measure with the error that remains, over the pixels of all pairs."""
    scenes, errors, measures = [opened(pair.hazy) for pair in pairs], [], {"predicted spread": []}
    masks = []
    for pair, scene in zip(pairs, scenes, strict=True):
        (hazy, restored), clear = (
            before_and_after(scene, **options),
            next(before_and_after(opened(pair.clear), **options)),
        )
        masks.append(comparable(hazy, clear))
        errors.append(np.sqrt(((restored - clear) ** 2).mean("band")).values[masks[-1]])
        measures["predicted spread"].append(rsdehaze.estimate_haze(scene, **options).uncertainty.values[masks[-1]])
    if with_dropout:
        network = weights.network(torch.device("cpu")).requires_grad_(True)  # the one that every run here uses
        for block in (module for module in network.modules() if isinstance(module, Residual)):
            block.mix.register_forward_pre_hook(lambda _, inputs: torch.nn.functional.dropout2d(inputs[0], DROPOUT))
        held = weights.description["data"]["held_out"]
        real = [ground for ground in read_clear_scenes(folder, ReadOptions()) if ground.place not in held]
        trainer = Trainer(network, Recipe("physnet", DROPOUT_STEPS, 32, 2e-4, 1), torch.device("cpu"))
        list(trainer.run(Simulated(real, generate(np.random.default_rng(0), 60))))
        measures["Monte Carlo dropout"] = [
            np.sqrt(np.var([list(before_and_after(scene, **options))[1] for _ in range(DROPOUT_PASSES)], 0).mean(0))[
                mask
            ]
            for scene, mask in zip(scenes, masks, strict=True)
        ]
    for name, values in measures.items():
        print(
            f"Spearman's correlation with the error, {name}: {spearmanr(np.hstack(values), np.hstack(errors))[0]:.2f}"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("clear", type=Path)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--weights", type=Path)
    parser.add_argument("--dropout", action="store_true")
    arguments = parser.parse_args()
    chosen, keywords = Weights.open("physnet", arguments.weights), {"weights": arguments.weights, "device": "cpu"}
    held_out(arguments.clear, chosen, keywords)
    water(arguments.clear, keywords)
    real_pairs(read_pairs(arguments.pairs), keywords)
    uncertainty(read_pairs(arguments.pairs), arguments.clear, chosen, keywords, arguments.dropout)
