"""Did dehazing help a detector? Its output before and after, scored against the truth."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import shapely
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.env import Env
from rasterio.warp import transform

from rsdehaze.errors import OptionError, SourceError
from rsdehaze.evaluation.metrics.detection import Objects, detection_scores
from rsdehaze.io.geojson import LONGITUDE_LATITUDE, GeoJson, read_features, source_name
from rsdehaze.keywords import public

FORMAT_VERSION = 1
HEADLINE = ("precision", "recall", "f1", "map50", "map50_95")
USUAL_PROPERTIES = {
    "class": ("class", "class_name", "label", "category", "category_name", "class_id", "category_id", "type_id"),
    "score": ("score", "confidence", "conf", "probability"),
    "image": ("image_id", "image"),
}
ONE_CLASS = "object"
MAX_CLASSES = 10_000
# Files whose extents lie this many of their own diagonals apart, or whose typical objects differ this much
# in area, are not in the same coordinates.
FAR_APART, UNLIKE_AREA = 100, 1e6


@dataclass(frozen=True)
class _Layer:
    name: str
    shapes: np.ndarray
    properties: list[dict[str, Any]]
    """With names in lower case, and without nulls."""
    crs: CRS | None

    @classmethod
    def read(cls, source: GeoJson, role: str) -> _Layer:
        features = read_features(source)
        name, shapes = f"{source_name(source)} ({role})", np.array(features.geometries, object)
        kinds = (shapely.GeometryType.POLYGON, shapely.GeometryType.MULTIPOLYGON)
        for index in np.flatnonzero(~np.isin(shapely.get_type_id(shapes), kinds) | shapely.is_empty(shapes))[:1]:
            what = f"is a {shapes[index].geom_type}" if shapes[index] else "has no geometry"
            raise SourceError(f"feature {index + 1} of {name} {what}; overlap needs polygons")
        properties = [
            {str(key).lower(): value for key, value in own.items() if value is not None} for own in features.properties
        ]
        return cls(name, shapes, properties, features.crs)

    def having(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if any(key in own for own in self.properties)]

    def column(self, key: str) -> list[Any]:
        for number, own in enumerate(self.properties, 1):
            if key not in own:
                raise SourceError(f"feature {number} of {self.name} has no {key!r}, though others have")
        return [own[key] for own in self.properties]

    def lacks(self, what: str, keys: Sequence[str]) -> SourceError:
        offered = ", ".join(list(self.properties[0])[:12]) or "none"
        return SourceError(
            f"{self.name} has no {what} property ({', '.join(keys)}); name it with --{what}-property. It has: {offered}"
        )


@public
def detections(
    truth: GeoJson,
    before: GeoJson,
    after: GeoJson,
    *,
    class_property: str | None = None,
    score_property: str | None = None,
    image_property: str | None = None,
    iou: float = 0.5,
    min_score: float | None = None,
) -> dict[str, Any]:
    """Score a detector's output before and after dehazing against the truth.

    Args:
        truth: The true objects: a GeoJSON file or mapping of polygons.
        before: What the detector found in the hazy scene, in the same form.
        after: What it found in the dehazed scene.
        class_property: The property that holds the class: one name, several with commas between, or `none`.
        score_property: The property that holds a detection's confidence.
        image_property: The property that names the image, within which objects are matched; or `none`.
        iou: The least overlap that counts for precision, recall and F1.
        min_score: The least score that counts for those. By default all do.

    Returns:
        Precision, recall, F1, AP for each class, mAP@0.5 and mAP@0.5:0.95, under `before`, `after` and `change`.
        docs/detections.md lists the keys.
    """
    iou, least = _number(iou), -math.inf if min_score is None else _number(min_score)
    if not 0 < iou <= 1:
        raise OptionError("--iou must be a number above 0 and at most 1")
    if math.isnan(least):
        raise OptionError("--min-score must be a number")
    layers = [_Layer.read(*given) for given in ((truth, "truth"), (before, "before"), (after, "after"))]
    if not layers[0].properties:
        raise SourceError(f"{layers[0].name} has no objects, so there is nothing to find")
    if any(own.get("iscrowd") in (1, "1") for own in layers[0].properties):
        raise SourceError(f"{layers[0].name} has crowd regions (iscrowd), which cannot be scored; remove them")
    classes, images = _labels(layers, "class", class_property), _labels(layers, "image", image_property)
    names = sorted({name for own in classes for name in own})
    if len(names) > MAX_CLASSES:
        raise SourceError(f"there are more than {MAX_CLASSES:,} classes; name another --class-property")
    objects, repaired = [], {}
    for place, (layer, role) in enumerate(zip(layers, ("truth", "before", "after"), strict=True)):
        shapes = _placed(layer, layers[0]) if place else layer.shapes.copy()
        invalid = ~shapely.is_valid(shapes)
        shapes[invalid] = shapely.make_valid(shapes[invalid], method="structure", keep_collapsed=False)
        scores = _scores(layer, score_property) if place else np.ones(len(shapes))
        objects.append(Objects(shapes, classes[place], images[place], scores))
        repaired[role] = int(invalid.sum())
    first, second = (detection_scores(found, objects[0], names, iou, least) for found in objects[1:])
    return {
        "format_version": FORMAT_VERSION,
        "iou": iou,
        "min_score": None if min_score is None else least,
        "repaired_polygons": repaired,
        "before": first,
        "after": second,
        "change": {key: None if None in (first[key], second[key]) else second[key] - first[key] for key in HEADLINE},
    }


def _number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan


def _keys(what: str, given: str | None) -> Sequence[str]:
    return USUAL_PROPERTIES[what] if given is None else [key.strip() for key in given.lower().split(",")]


def _scores(layer: _Layer, given: str | None) -> np.ndarray:
    if not layer.properties:
        return np.empty(0)
    keys = _keys("score", given)
    if not (found := layer.having(keys)):
        raise layer.lacks("score", keys)
    scores = np.array([_number(value) for value in layer.column(found[0])])
    for index in np.flatnonzero(~np.isfinite(scores))[:1]:
        raise SourceError(f"feature {index + 1} of {layer.name} has a {found[0]} that is not a number")
    return scores


def _label(value: Any) -> str:
    """3, 3.0 and "3" are one label: GIS tools turn each into the others."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _labels(layers: Sequence[_Layer], what: str, given: str | None) -> list[list[str]]:
    """Each feature's class or image. A property that all the files have is preferred."""
    keys, alike = _keys(what, given), [[ONE_CLASS] * len(layer.properties) for layer in layers]
    if keys == ["none"]:
        return alike
    offered = {place: layer.having(keys) for place, layer in enumerate(layers) if layer.properties}
    common = [key for key in keys if all(key in own for own in offered.values())]
    labels: list[list[str]] = [[] for _ in layers]
    for place, own in offered.items():
        labels[place] = [_label(value) for value in layers[place].column((common or own)[0])] if own else []
    if bare := [layers[place] for place, own in offered.items() if not own]:
        if given is None and all(len(set(own)) <= 1 for own in labels):
            return alike
        hint = "" if given else f". To ignore it in every file, pass --{what}-property none"
        raise SourceError(f"{bare[0].lacks(what, keys)}{hint}")
    for layer, own in zip(layers[1:], labels[1:], strict=True):
        if own and set(own).isdisjoint(labels[0]):
            raise SourceError(
                f"{layer.name} shares no {what} with the truth ({own[0][:40]!r} against {labels[0][0][:40]!r}); "
                f"name another --{what}-property, or pass none to ignore it"
            )
    return labels


def _crs(layer: _Layer) -> CRS | None:
    """A file that names no CRS is in longitude and latitude, if its numbers can be."""
    if layer.crs is None and (np.abs(shapely.total_bounds(layer.shapes)) <= (180, 90, 180, 90)).all():
        return CRS.from_epsg(LONGITUDE_LATITUDE)
    return layer.crs


def _placed(layer: _Layer, truth: _Layer) -> np.ndarray:
    """The layer's shapes in the truth's coordinates."""
    shapes = layer.shapes.copy()
    if not len(shapes):
        return shapes
    source, target = _crs(layer), _crs(truth)
    if source and target and source != target:
        try:
            with Env():
                shapes = shapely.transform(shapes, lambda points: np.transpose(transform(source, target, *points.T)))
        except (CPLE_BaseError, shapely.errors.GEOSException) as error:
            raise SourceError(f"cannot move {layer.name} from {source} to the truth's {target}: {error}") from error
    if not _comparable(shapes, truth.shapes):
        raise SourceError(
            f"{layer.name} and {truth.name} lie far apart or at very different scales; "
            "give them the same coordinates, or name each one's CRS"
        )
    return shapes


def _comparable(*layers: np.ndarray) -> bool:
    extents = np.array([shapely.total_bounds(shapes) for shapes in layers])
    if not np.isfinite(extents).all():
        return False
    gap = (extents[:, :2].max(0) - extents[:, 2:].min(0)).max()
    small, large = sorted(np.median(shapely.area(shapely.envelope(shapes))) for shapes in layers)
    near = gap <= FAR_APART * np.hypot(*(extents[:, 2:] - extents[:, :2]).T).max()
    return bool(near and not 0 < small * UNLIKE_AREA < large)


def verdict(result: Mapping[str, Any]) -> str:
    """One sentence, since recall alone can rise while the detector gets worse."""
    recall, quality = (
        "rose" if change > 0 else "fell" if change < 0 else "did not change"
        for change in (result["change"]["recall"], result["change"]["map50_95"])
    )
    link = "but" if {recall, quality} == {"rose", "fell"} else "and"
    return f"After dehazing, recall {recall} {link} mAP@0.5:0.95 {quality}."
