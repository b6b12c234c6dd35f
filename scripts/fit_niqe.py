"""Fit NIQE's pristine model to a folder of clear scenes, and write it into the package.

    python scripts/fit_niqe.py FOLDER --credit "where the scenes come from"

As in the paper, each scene gives the patches that are at least three quarters as sharp as its sharpest.
Scores from different models cannot be compared.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from rsdehaze.evaluation.datasets import IMAGE_SUFFIXES
from rsdehaze.evaluation.measure import in_score_units, niqe_patches
from rsdehaze.evaluation.metrics import niqe
from rsdehaze.io.opening import open_file
from rsdehaze.options import ComputeOptions, ReadOptions

SHARP = 0.75


def sharp_patches(path: Path) -> list[np.ndarray]:
    patches: list[tuple[np.ndarray, float]] = []
    with open_file(path, ReadOptions()) as scene:
        niqe_patches(
            in_score_units(scene, 1), ComputeOptions(workers=1), lambda *found: patches.extend(zip(*found, strict=True))
        )
    sharpest = max((sharpness for _, sharpness in patches), default=0)
    return [features for features, sharpness in patches if sharpness > SHARP * sharpest]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--credit", required=True)
    parser.add_argument("--target", type=Path, default=niqe.MODEL)
    arguments = parser.parse_args()
    paths = [path for path in sorted(arguments.folder.glob("*")) if path.suffix.lower() in IMAGE_SUFFIXES]
    scenes = [patches for patches in map(sharp_patches, paths) if patches]
    features = np.array([patch for patches in scenes for patch in patches])
    if not scenes or len(features) <= features.shape[1]:
        parser.error(f"{len(features)} sharp patches are too few for a covariance; add scenes")
    mean, covariance = niqe.mean_and_covariance(niqe.feature_sums(features))
    model = {
        "format_version": niqe.FORMAT_VERSION,
        "fitted_on": arguments.credit,
        "scenes": len(scenes),
        "patches": len(features),
        "mean": mean.tolist(),
        "covariance": covariance.tolist(),
    }
    arguments.target.write_text(json.dumps(model) + "\n")
    print(f"{arguments.target}: {len(features)} patches of {len(scenes)} scenes")


if __name__ == "__main__":
    main()
