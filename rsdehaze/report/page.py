"""The HTML report: one file that needs no network."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from rsdehaze.report import charts
from rsdehaze.report.findings import UNITS, Data, against_reference, findings, percent
from rsdehaze.report.images import (
    ANGLE_RAMP,
    HAZE_RAMP,
    MARKS,
    UNCERTAINTY_RAMP,
    Map,
    jpeg_uri,
    lossless_uri,
    map_uri,
    ramp_top,
)
from rsdehaze.report.preview import Preview, Stretch, colour_bands, spectral_bands
from tiling.grid import Shape, Window

# A longer, thinner picture is stretched to this ratio, or it could not be seen.
MAX_ASPECT = 5
# Up to this many pixels a preview is shown much enlarged, so it is kept lossless.
MAX_LOSSLESS_PIXELS = 160**2
LEVEL_NAMES = {
    "toa": "top-of-atmosphere reflectance",
    "sr": "surface reflectance",
    "dn": "uncalibrated values",
    "display": "display values",
}
Table = tuple[str, list[list[str]]]


@cache
def _template() -> Template:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, optimized=False)
    folder = Path(__file__).parent
    style = Markup((folder / "page.css").read_text("utf-8"))
    return environment.from_string((folder / "page.html").read_text("utf-8"), {"style": style, "frame": charts})


def render(data: Data, preview: Preview | None, standalone: bool = True) -> str:
    """A whole document or, for a notebook, one element whose styles reach nothing outside it."""
    scene, settings, metrics = data["scene"], data["settings"], data["metrics"] or {}
    bands = spectral_bands(scene)
    other = "Guide" if metrics.get("kind") == "circular" else "Reference"
    means = metrics.get("mean_spectra", {})
    if preview and not np.isfinite(preview.before).any():
        preview, absent = None, "There are no pictures, because no valid pixel was sampled."
    else:
        absent = "Pictures are not kept in the JSON report; they are in the HTML report beside the output."
    return _template().render(
        standalone=standalone,
        name=str(data["target"]).replace("\\", "/").rpartition("/")[2],
        version=data["rsdehaze_version"],
        facts=[
            settings["method"] + " (chosen by auto)" * (settings["requested_method"] == "auto"),
            f"{scene['width']} \N{MULTIPLICATION SIGN} {scene['height']} px",
            f"{len(scene['bands'])} band{'s' * (len(scene['bands']) > 1)}",
            LEVEL_NAMES[scene["level"]] + " (estimated)" * (not scene["level_certain"]),
        ],
        figures=_figures(data),
        findings=findings(data),
        units=UNITS[scene["level"]],
        other=other,
        series={name: other if name == "reference" else name.title() for name in means},
        spectra=charts.spectra(means, bands),
        scores=_scores(metrics),
        tables=[*_band_table(metrics), *_records(data)],
        absent=absent,
        shown=preview and _shown(data, preview, other.lower()),
    )


def _cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {_cell(item)}" for key, item in value.items()) or "none"
    if isinstance(value, list | tuple):
        return ", ".join(map(_cell, value)) or "none"
    return "\N{EN DASH}" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _figures(data: Data) -> list[tuple[str, str, str]]:
    """Label, value and note of the headline numbers."""
    haze, metrics, figures = data["haze"], data["metrics"], []
    if haze["mean_amount"] is not None:
        figures += [
            ("Hazy", percent(haze["corrected_fraction"]), f"mean haze amount {haze['mean_amount']:.2f}"),
            (
                "Cloud",
                percent(haze["opaque_cloud_fraction"]),
                f"and {percent(haze.get('shadow_fraction') or 0)} shadow",
            ),
        ]
    scores = against_reference(metrics) if metrics and metrics["kind"] == "quality" else None
    for key, unit in (("sam", "°"), ("ergas", "")):
        if scores and None not in (pair := (scores["before"][key], scores["after"][key])):
            figures.append((f"{key.upper()} to the reference", f"{pair[1]:.1f}{unit}", f"{pair[0]:.1f}{unit} before"))
        elif metrics and (value := metrics["change"]["scene"][key]) is not None:
            figures.append((f"{key.upper()} from the input", f"{value:.1f}{unit}", "change, not quality"))
    return figures


def _scores(metrics: Data) -> list[Table]:
    if not metrics or not metrics["change"]["scene"]["pixels"]:
        return []
    groups = [("Change from the input", metrics["change"], {"scene": "Whole scene", "haze_free": "Haze-free ground"})]
    if scores := against_reference(metrics):
        title = "Agreement with the guide" if metrics["kind"] == "circular" else "Quality against the reference"
        groups.insert(0, (title, scores, {"before": "Before", "after": "After"}))
    columns = {"sam": "SAM, °", "ergas": "ERGAS", "rmse": "RMSE", "pixels": "Pixels"}
    return [
        (
            title,
            [["", *columns.values()]]
            + [[label, *(_cell(group[part][key]) for key in columns)] for part, label in parts.items()],
        )
        for title, group, parts in groups
    ]


def _band_table(metrics: Data) -> list[Table]:
    if not metrics or not (bands := metrics["change"]["scene"]["bands"]):
        return []
    columns = {"Band": [band["name"] for band in bands], "Mean change": [band["bias"] for band in bands]}
    columns["RMS change"] = [band["rmse"] for band in bands]
    for part, scores in (against_reference(metrics) or {}).items():
        if scores["bands"]:
            columns |= {
                f"{label} {part}": [band[key] for band in scores["bands"]]
                for key, label in (("bias", "Bias"), ("rmse", "RMSE"))
            }
    return [("Each band", [list(columns), *(list(map(_cell, row)) for row in zip(*columns.values(), strict=True))])]


def _records(data: Data) -> list[Table]:
    scene = data["scene"]
    keys = ("name", "role", "wavelength_um", "scale", "offset", "found_from")
    bands = [[key.replace("_", " ").capitalize() for key in keys]]
    bands += [[_cell(band[key]) for key in keys] for band in scene["bands"]]
    files = {key: data[key] for key in ("source", "target", "reference")}
    facts = {key: value for key, value in scene.items() if key not in ("bands", "advice")}
    groups = {
        "Files and settings": files | data["settings"] | data["timings"],
        "Scene": facts,
        "Survey": data["survey"],
    }
    return [
        *(
            (title, [["Key", "Value"], *([key, _cell(value)] for key, value in group.items())])
            for title, group in groups.items()
            if group
        ),
        ("Bands as read", bands),
    ]


def _aspect(shape: Shape) -> float:
    return round(min(max(shape[1] / shape[0], 1 / MAX_ASPECT), MAX_ASPECT), 4)


def _shown(data: Data, preview: Preview, other: str) -> dict[str, Any]:
    """Everything that needs pixels."""
    scene = data["scene"]
    spectral = [band for band in scene["bands"] if band["role"] == "spectral"]
    stretch, region = Stretch.fit(preview, scene), preview.region or Window.whole(preview.amount.shape)
    encode = lossless_uri if preview.amount.size <= MAX_LOSSLESS_PIXELS else jpeg_uri
    names = [spectral[band]["name"] for band in dict.fromkeys(colour_bands(scene))]
    rows, columns = region.shape
    caption = f"One stretch for both, of {'the bands' if len(names) == 3 else 'the band'} {', '.join(names)}."
    if preview.amount.shape != region.shape:
        caption += f" Reduced from {columns} \N{MULTIPLICATION SIGN} {rows} px."
    if max(rows, columns) > MAX_ASPECT * min(rows, columns):
        caption += " Widened to be visible."
    if np.isnan(preview.before[stretch.bands[0]]).any():
        caption += " Invalid pixels are black."
    histograms, scatters = [], []
    for plane, index in enumerate(preview.bands or range(len(spectral))):
        band, images = spectral[index], {"before": preview.before[plane], "after": preview.after[plane]}
        quantum = band["scale"] if "int" in scene["dtype"] else 0
        if preview.reference is not None:
            scatters.append(charts.scatter(band["name"], preview.reference[plane], images))
            images["reference"] = preview.reference[plane]
        histograms.append(charts.histogram(band["name"], images, quantum))
    return {
        "before": encode(stretch.colours(preview.before)),
        "after": encode(stretch.colours(preview.after)),
        "aspect": _aspect(region.shape),
        "caption": caption,
        "detail": _detail(preview, stretch, region),
        "maps": [*_haze_maps(data, preview), *_angle_maps(preview, other, len(spectral))],
        "histograms": [chart for chart in histograms if chart],
        "scatters": [chart for chart in scatters if chart],
    }


def _detail(preview: Preview, stretch: Stretch, region: Window) -> dict[str, Any] | None:
    detail = preview.detail
    if detail is None:
        return None
    window, (rows, columns) = detail.window, region.shape
    top, left, bottom, right = window.relative_to(region)
    insets = (top / rows, 1 - right / columns, 1 - bottom / rows, left / columns)
    same = np.array_equal(detail.before, detail.after, equal_nan=True)
    return {
        "images": {
            label: lossless_uri(stretch.colours(image))
            for label, image in (("Before", detail.before), ("After", detail.after))
        },
        "aspect": _aspect(window.shape),
        "inset": " ".join(f"{share:.2%}" for share in insets),
        "caption": f"Rows {window.top} to {window.bottom - 1} and columns {window.left} to {window.right - 1} of the "
        f"input, outlined above. {'Nothing changed here.' if same else 'Chosen for its texture and change.'}",
    }


def _haze_maps(data: Data, preview: Preview) -> list[Map]:
    method, estimator = data["settings"]["method"], data["haze"]["estimated_by"]
    amount, uncertainty = Map("Haze", "No estimate was made."), Map("Uncertainty", f"{method} gives no uncertainty.")
    if np.isfinite(preview.amount).any():
        top = min(1, ramp_top(preview.amount, 0.3))
        caption = "1 \N{MINUS SIGN} transmission, in the band that haze affects most."
        caption += "".join(f" {words}." for kind, (_, words) in MARKS.items() if (preview.classes == kind).any())
        caption += f" Estimated by {estimator}, since {method} maps none." * (estimator not in (method, None))
        uri = map_uri(preview.amount, HAZE_RAMP, top, preview.classes)
        amount = Map("Haze", caption, uri, HAZE_RAMP, f"{top:g}")
    if np.isfinite(preview.uncertainty).any():
        top = ramp_top(preview.uncertainty, 1e-3)
        caption = f"The error that the method expects of itself ({UNITS[data['scene']['level']]})."
        uri = map_uri(preview.uncertainty, UNCERTAINTY_RAMP, top)
        uncertainty = Map("Uncertainty", caption, uri, UNCERTAINTY_RAMP, f"{top:g}")
    return [amount, uncertainty]


def _angle_maps(preview: Preview, other: str, bands: int) -> list[Map]:
    if bands == 1:
        return [Map("SAM", "A single band has no spectral angle.")]
    if preview.angles is None or not np.isfinite(preview.angles).any():
        return [Map("SAM", "No pixel has a spectral angle.")]
    labels = [("SAM, input to output", "How far each spectrum turned. This is change, not error.")]
    if len(preview.angles) == 2:
        labels = [
            (f"SAM {when}", f"The angle between the {what} and the {other}.")
            for when, what in (("before", "input"), ("after", "output"))
        ]
    top = ramp_top(preview.angles, 1)
    return [
        Map(title, caption, map_uri(angles, ANGLE_RAMP, top), ANGLE_RAMP, f"{top:g}°")
        for (title, caption), angles in zip(labels, preview.angles, strict=True)
    ]
