"""A detector's precision, recall and average precision as COCO defines them (Lin et al. 2014), on polygons."""

from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
import shapely

from rsdehaze.errors import SourceError

COCO_OVERLAPS = np.linspace(0.5, 0.95, 10)
COCO_RECALLS = np.linspace(0, 1, 101)
# An overlap of exactly a half must not hang on how large map coordinates round.
ROUNDING = 1e-9
MAX_PAIRS = 5_000_000


@dataclass(frozen=True)
class Objects:
    """Valid polygons, each with a class, a score and the image it is in. Truth's scores are not used."""

    shapes: np.ndarray
    classes: list[str]
    images: list[str]
    scores: np.ndarray

    def groups(self) -> dict[tuple[str, str], list[int]]:
        """Objects can only match within a class and an image."""
        groups = defaultdict(list)
        for index, key in enumerate(zip(self.classes, self.images, strict=True)):
            groups[key].append(index)
        return groups


def _neighbours(found: Objects, truth: Objects) -> np.ndarray:
    """(2, pair): the detections and true objects of one group whose bounding boxes meet."""
    pairs, count, wanted = [np.empty((2, 0), "intp")], 0, truth.groups()
    for key, members in found.groups().items():
        if key not in wanted:
            continue
        theirs = np.array(wanted[key])
        tree, batch = shapely.STRtree(truth.shapes[theirs]), max(1, MAX_PAIRS // len(theirs))
        for start in range(0, len(members), batch):
            ours = np.array(members[start : start + batch])
            first, second = tree.query(found.shapes[ours])
            count += len(first)
            if count > MAX_PAIRS:
                raise SourceError(
                    f"more than {MAX_PAIRS:,} pairs of objects overlap; if the coordinates are pixels of many images, "
                    "pass --image-property"
                )
            pairs.append(np.stack([ours[first], theirs[second]]))
    return np.hstack(pairs)


def _overlaps(found: Objects, truth: Objects, pairs: np.ndarray, least: float) -> np.ndarray:
    """Each pair's intersection over union; where that is below `least`, some number that also is."""
    sides = list(zip((found.shapes, truth.shapes), pairs, strict=True))
    areas = [shapely.area(shapes)[index] for shapes, index in sides]
    boxes = [shapely.bounds(shapes)[index] for shapes, index in sides]
    shared = (np.minimum(*boxes)[:, 2:] - np.maximum(*boxes)[:, :2]).prod(1)
    shared, total = np.minimum(shared, np.minimum(*areas)), np.maximum(areas[0] + areas[1], np.finfo(float).tiny)
    # So far an upper bound, and exact for upright boxes. Clipping polygons is slow, so it is left for the rest.
    upright = [
        area >= (box[:, 2:] - box[:, :2]).prod(1) * (1 - ROUNDING) for area, box in zip(areas, boxes, strict=True)
    ]
    unsure = np.flatnonzero((shared >= least * (total - shared)) & ~(upright[0] & upright[1]))
    for part in np.array_split(unsure, len(unsure) // 2**14 + 1):
        shared[part] = shapely.area(shapely.intersection(*(shapes[index[part]] for shapes, index in sides)))
    return shared / (total - shared)


def _hits(found: Objects, truth: Objects, ranking: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """(threshold, detection): in order of score, each detection takes the free true object that it overlaps most."""
    pairs = _neighbours(found, truth)
    overlaps = _overlaps(found, truth, pairs, thresholds.min() - ROUNDING)
    ranks = ranking.argsort()[pairs[0]]
    order = np.lexsort((-pairs[1], -overlaps, ranks))
    hits = np.zeros((len(thresholds), len(found.shapes)), bool)
    for row, threshold in zip(hits, thresholds, strict=True):
        matched, taken = set(), set()
        enough = overlaps[order] >= threshold - ROUNDING
        candidates = order[enough]
        for detection, target in pairs[:, candidates].T.tolist():
            if detection not in matched and target not in taken:
                matched.add(detection)
                taken.add(target)
        row[list(matched)] = True
    return hits


def average_precision(hits: np.ndarray, objects: int) -> float:
    """For detections in falling order of score: the best precision at or beyond each of 101 recalls, averaged."""
    correct = hits.cumsum()
    best = np.maximum.accumulate((correct / np.arange(1, len(hits) + 1))[::-1])[::-1]
    return float(np.append(best, 0)[np.searchsorted(correct / objects, COCO_RECALLS)].mean())


def _rates(hits: np.ndarray, objects: int) -> dict[str, Any]:
    correct, count = int(hits.sum()), len(hits)
    return {
        "objects": objects,
        "detections": count,
        "true_positives": correct,
        "precision": correct / count if count else None,
        "recall": correct / objects if objects else None,
        "f1": 2 * correct / (count + objects) if count + objects else None,
    }


def detection_scores(found: Objects, truth: Objects, names: list[str], iou: float, min_score: float) -> dict[str, Any]:
    """`iou` and `min_score` set where precision, recall and F1 are read. A score that is not defined is None."""
    ranking = np.argsort(-found.scores, kind="stable")
    hits = _hits(found, truth, ranking, np.append(COCO_OVERLAPS, iou))
    kept, members, objects = found.scores >= min_score, defaultdict(list), dict.fromkeys(names, 0)
    for index in ranking.tolist():
        members[found.classes[index]].append(index)
    for name in truth.classes:
        objects[name] += 1
    classes: dict[str, dict[str, Any]] = {}
    for name, count in objects.items():
        own = np.array(members[name], "intp")
        precisions = [average_precision(row[own], count) for row in hits[:-1]] if count else []
        confident = own[kept[own]]
        counted = hits[-1, confident]
        classes[name] = _rates(counted, count) | {
            "ap50": precisions[0] if count else None,
            "ap50_95": fmean(precisions) if count else None,
        }
    means = {
        f"m{key}": fmean(scores[key] for scores in classes.values() if scores["objects"]) for key in ("ap50", "ap50_95")
    }
    return _rates(hits[-1, kept], len(truth.shapes)) | means | {"classes": classes}
