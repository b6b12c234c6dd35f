import json
from contextlib import suppress

import pytest
import shapely
from hypothesis import given, settings
from hypothesis import strategies as st

from rsdehaze.errors import SourceError
from rsdehaze.io import geojson
from rsdehaze.io.geojson import read_features

TRIANGLE = {"type": "Polygon", "coordinates": [[[0, 0, 7], [4, 0, 7], [4, 4, 7], [0, 0, 7]]]}
FEATURE = {"type": "Feature", "geometry": TRIANGLE, "properties": None}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("data", [TRIANGLE, FEATURE, {"type": "FeatureCollection", "features": [FEATURE]}])
def test_every_wrapping_and_encoding_gives_the_same_features(tmp_path, data, encoding):
    (tmp_path / "a.json").write_text(json.dumps(data), encoding)
    expected = geojson.Features([shapely.Polygon([(0, 0), (4, 0), (4, 4)])], [{}], None)
    assert read_features(tmp_path / "a.json") == read_features(data) == expected


@pytest.mark.parametrize(
    ("member", "code"),
    [
        ({"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::32633"}}, 32633),
        ({"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG:6.6:27700"}}, 27700),
        ({"type": "name", "properties": {"name": "urn:ogc:def:crs:OGC:1.3:CRS84"}}, 4326),
        ({"type": "EPSG", "properties": {"code": 3857}}, 3857),
        ("epsg:2154", 2154),
    ],
)
def test_the_legacy_crs_member_is_read(member, code):
    assert read_features({**TRIANGLE, "crs": member}).crs.to_epsg() == code


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b", "not GeoJSON"),
        ("[" * 5000, "not GeoJSON"),
        ('{"annotations": []}', "not GeoJSON"),
        ('{"type": "Point", "coordinates": [1e999, 0]}', "coordinate"),
        ('{"type": "Polygon", "coordinates": [[[0, 0]]]}', "cannot be read"),
        (json.dumps({**TRIANGLE, "crs": "EPSG:1"}), "does not exist"),
        (json.dumps({**TRIANGLE, "crs": {"type": "link", "properties": {"href": "a.prj"}}}), "by a code"),
        (" " * 9000, "larger than"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(geojson, "MAX_BYTES", 8000)
    (tmp_path / "a.json").write_text(text)
    with pytest.raises(SourceError, match=message):
        read_features(tmp_path / "a.json")


NESTED = st.recursive(st.none() | st.floats() | st.integers() | st.text(max_size=2), st.lists, max_leaves=14)
KINDS = ["Point", "LineString", "Polygon", "MultiPolygon", "GeometryCollection", "Feature", "FeatureCollection"]
MEMBERS = ("coordinates", "geometry", "geometries", "features", "properties", "crs")


@settings(max_examples=150)
@given(st.fixed_dictionaries({"type": st.sampled_from(KINDS)}, optional=dict.fromkeys(MEMBERS, NESTED)))
def test_any_json_is_read_or_refused(data):
    with suppress(SourceError):
        features = read_features(data)
        assert len(features.geometries) == len(features.properties)
