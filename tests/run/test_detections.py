import json
import subprocess
import sys

import numpy as np
import pytest
import shapely
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from rasterio.warp import transform_geom
from shapely import affinity

import rsdehaze
from rsdehaze.evaluation.metrics import detection
from tests.support import invoke


def feature(shape, **properties):
    shape = shapely.box(*shape) if isinstance(shape, tuple) else shape
    return {"type": "Feature", "geometry": shape and shapely.geometry.mapping(shape), "properties": properties}


def layer(*features, crs=None):
    named = {"crs": {"type": "name", "properties": {"name": crs}}} if crs else {}
    return {"type": "FeatureCollection", "features": list(features), **named}


def scored(truth, found, **options):
    return rsdehaze.detections(truth, found, found, **options)["after"]


def random_boxes(seed):
    """COCO records: crowded, with misses, doubles, wrong classes and tied scores."""
    random = np.random.default_rng(seed)

    def record(box, image, kind):
        return {"bbox": box.tolist(), "image_id": image, "category_id": int(kind), "score": round(random.random(), 2)}

    truth, found = [], []
    for image in (1, 2, 3):
        for box in np.hstack([random.uniform(0, 120, (30, 2)), random.uniform(15, 40, (30, 2))]):
            truth.append(record(box, image, kind := random.integers(1, 4)))
            for _ in range(random.integers(0, 3)):
                guess = kind if random.random() < 0.85 else random.integers(1, 5)
                found.append(record(box + random.normal(0, random.uniform(0.2, 3), 4), image, guess))
    return truth, found


def as_layer(records, turn=0):
    boxes = (shapely.box(x, y, x + width, y + height) for x, y, width, height in (item["bbox"] for item in records))
    return layer(
        *(feature(affinity.rotate(box, turn, (0, 0)), **item) for box, item in zip(boxes, records, strict=True))
    )


@pytest.mark.parametrize(("seed", "turn"), [(0, 0), (1, 0), (2, 0), (3, 30), (4, 45)])
def test_scores_agree_with_pycocotools_however_the_boxes_are_turned(seed, turn):
    truth, found = random_boxes(seed)
    coco = COCO()
    coco.dataset = {
        "info": {},
        "images": [{"id": image} for image in (1, 2, 3)],
        "categories": [{"id": kind} for kind in (1, 2, 3, 4)],
        "annotations": [{**item, "id": number, "area": 1, "iscrowd": 0} for number, item in enumerate(truth, 1)],
    }
    coco.createIndex()
    check = COCOeval(coco, coco.loadRes([dict(item) for item in found]), "bbox")
    check.evaluate()
    check.accumulate()
    check.summarize()
    result = scored(as_layer(truth, turn), as_layer(found, turn))
    assert 0.05 < result["map50_95"] < result["map50"] < 0.9
    assert [result["map50_95"], result["map50"]] == pytest.approx(check.stats[:2].tolist(), abs=1e-9)
    for kind in range(3):
        own, precision = result["classes"][str(kind + 1)], check.eval["precision"][:, :, kind, 0, -1]
        expected = (precision[0].mean(), precision.mean(), check.eval["recall"][0, kind, 0, -1])
        assert (own["ap50"], own["ap50_95"], own["recall"]) == pytest.approx(expected, abs=1e-9)
    assert result["classes"]["4"]["ap50"] is None


TRUTH = layer(feature((0, 0, 10, 10)), feature((20, 0, 30, 10)))
BEFORE = layer(feature((0, 0, 10, 10), score=0.9))
AFTER = layer(
    *(feature((x, 20, x + 10, 30), score=0.95) for x in (0, 20, 40)),
    feature((0, 0, 10, 10), score=0.9),
    feature((20, 0, 30, 10), score=0.3),
)


def test_the_command_shows_recall_rising_while_map_falls(tmp_path):
    files = [tmp_path / f"{name} é.geojson" for name in ("truth", "before", "after")]
    for file, data in zip(files, (TRUTH, BEFORE, AFTER), strict=True):
        file.write_text(json.dumps(data), "utf-8-sig")
    assert "recall rose but mAP@0.5:0.95 fell" in invoke("detections", *files).output
    result = json.loads(invoke("detections", *files, "--json").output)
    assert result == rsdehaze.detections(TRUTH, BEFORE, AFTER)
    assert [result["after"][key] for key in ("precision", "recall", "f1", "map50")] == pytest.approx(
        [0.4, 1, 4 / 7, 0.4]
    )
    assert result["change"]["map50"] == pytest.approx(0.4 - 51 / 101)
    failed = invoke("detections", files[0], files[0], tmp_path / "missing.json")
    assert failed.exit_code == 1 and failed.output.count("\n") == 1


def test_the_operating_point_changes_rates_and_not_ap():
    strict = scored(TRUTH, AFTER, min_score=0.5)
    assert (strict["precision"], strict["recall"], strict["map50"]) == (0.25, 0.5, scored(TRUTH, AFTER)["map50"])
    half = layer(feature((0, 0, 10, 5), score=1))
    assert (scored(TRUTH, half)["recall"], scored(TRUTH, half, iou=0.51)["recall"]) == (0.5, 0)


def test_a_detector_that_found_nothing_scores_zero():
    result = rsdehaze.detections(TRUTH, layer(), BEFORE)
    assert [result["before"][key] for key in ("precision", "recall", "f1", "map50")] == [None, 0, 0, 0]
    assert result["change"]["precision"] is None


def test_overlap_is_of_the_polygons_and_not_of_their_boxes():
    lower, upper = (shapely.Polygon([(0, 0), (9, 9), corner]) for corner in ((9, 0), (0, 9)))
    assert scored(layer(feature(lower)), layer(feature(upper, score=1)))["recall"] == 0


def test_invalid_polygons_are_repaired_and_counted():
    bow_tie, sliver = shapely.Polygon([(0, 0), (9, 9), (9, 0), (0, 9)]), shapely.Polygon([(1, 1), (2, 2), (3, 3)])
    found = layer(feature(bow_tie, score=1), feature(sliver, score=0.5))
    result = rsdehaze.detections(layer(feature(bow_tie)), found, layer())
    assert result["repaired_polygons"] == {"truth": 1, "before": 2, "after": 0}
    assert (result["before"]["recall"], result["before"]["precision"]) == (1, 0.5)


@pytest.mark.parametrize("crs", [None, "EPSG:4326", "EPSG:3857"])
def test_detections_in_another_crs_are_moved_to_the_truth(crs):
    ship = feature((500_000, 5_000_000, 500_030, 5_000_010), score=1)
    moved = {**ship, "geometry": transform_geom("EPSG:32633", crs or "EPSG:4326", ship["geometry"])}
    first, second = layer(ship, crs="EPSG:32633"), layer(moved, crs=crs)
    assert scored(first, second)["map50_95"] == scored(second, first)["map50_95"] == 1
    assert scored(first, layer(ship))["map50_95"] == 1


def test_properties_are_found_under_usual_names_or_given_ones():
    box = (0, 0, 10, 10)
    assert (
        scored(layer(feature(box, Class=3)), layer(feature(box, class_id=3.0, CONF="0.7")))["classes"]["3"]["f1"] == 1
    )
    truth, found = layer(feature(box, kind="ship")), layer(feature(box, guess="ship", p=1, label="x"))
    assert scored(truth, found, class_property="kind,guess", score_property="p")["classes"]["ship"]["f1"] == 1
    truth, found = layer(feature(box, label="ship")), layer(feature(box, label="boat", score=1))
    assert scored(truth, found, class_property="none")["f1"] == 1


BOX = (0, 0, 10, 10)


@pytest.mark.parametrize(
    ("truth", "found", "options", "message"),
    [
        (layer(), BEFORE, {}, "no objects"),
        (TRUTH, TRUTH, {}, "no score property"),
        (TRUTH, layer(feature(BOX, score="high")), {}, "not a number"),
        (TRUTH, layer(feature(BOX, score=1), feature(BOX, score=None)), {}, "feature 2 .* no 'score'"),
        (TRUTH, layer(feature(shapely.Point(1, 1), score=1)), {}, "is a Point"),
        (TRUTH, layer(feature(None, score=1)), {}, "has no geometry"),
        (TRUTH, BEFORE, {"class_property": "kind"}, "no class property"),
        (layer(feature(BOX, label="a"), feature(BOX, label="b")), BEFORE, {}, "no class property"),
        (layer(feature(BOX, label="ship")), layer(feature(BOX, label=0, score=1)), {}, "shares no class"),
        (layer(feature(BOX, iscrowd=1)), BEFORE, {}, "crowd"),
        (layer(feature((5e5, 5e6, 5e5 + 9, 5e6 + 9))), BEFORE, {}, "far apart"),
        (layer(feature((5, 5, 5.0001, 5.0001))), BEFORE, {}, "different scales"),
        (layer(feature(BOX), crs="EPSG:32633"), layer(feature((0, 500, 9, 600), score=1), crs="EPSG:4326"), {}, "move"),
        (TRUTH, BEFORE, {"iou": 50}, "iou="),
        (TRUTH, BEFORE, {"min_score": "x"}, "min_score="),
    ],
)
def test_input_that_would_give_a_misleading_score_is_refused(truth, found, options, message):
    with pytest.raises(rsdehaze.RsdehazeError, match=message):
        scored(truth, found, **options)


def test_only_neighbours_are_compared_and_piles_are_refused(monkeypatch):
    monkeypatch.setattr(detection, "MAX_PAIRS", 400)
    spread = layer(*(feature((20 * x, 0, 20 * x + 10, 10), score=1) for x in range(400)))
    assert scored(spread, spread)["map50_95"] == 1
    pile = layer(*[feature(BOX, score=1)] * 21)
    with pytest.raises(rsdehaze.RsdehazeError, match="pairs of objects overlap"):
        scored(pile, pile)


def test_scoring_detections_needs_no_torch():
    program = "import sys, rsdehaze; rsdehaze.detections; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
