"""Pictures and maps as data URIs, which the HTML report embeds."""

import base64
import io
import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, ImageColor

from rsdehaze.report.preview import thinned
from rsdehaze.scene.validity import CLOUD, FILLED, SHADOW

MAX_MAP_SIDE = 320
# Few enough to compress well, and more than the eye tells apart.
LEVELS = 64
INVALID = LEVELS
MARKS = {
    CLOUD: ("#e5484d", "Red is cloud"),
    SHADOW: ("#4a3b2a", "Brown is shadow"),
    FILLED: ("#30a46c", "Green was filled"),
}
# Each runs from light to dark, so it also reads in grey and without full colour vision.
HAZE_RAMP = ("#f4f8fb", "#a9cfe5", "#4b94c8", "#1d4f91", "#101c45")
UNCERTAINTY_RAMP = ("#faf7fc", "#d2bfe6", "#9a74c6", "#5f3596", "#27104a")
ANGLE_RAMP = ("#fffbea", "#fbd27a", "#ee8a3c", "#b23a2e", "#4a1020")
Ramp = tuple[str, ...]


@dataclass(frozen=True)
class Map:
    title: str
    caption: str
    uri: str | None = None
    """None if there is nothing to draw; the caption says why."""
    ramp: Ramp = ()
    top: str = ""
    """The value at the ramp's dark end."""


def _uri(image: Image.Image, kind: str, **options: int) -> str:
    file = io.BytesIO()
    image.save(file, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(file.getbuffer()).decode()}"


def jpeg_uri(colours: np.ndarray) -> str:
    return _uri(Image.fromarray(colours), "jpeg", quality=88, subsampling=0)


def lossless_uri(colours: np.ndarray) -> str:
    """Lossless, where single pixels are looked at: JPEG's ringing would pass for the method's.

    PNG takes ten times as long to write, and saves little on ground texture.
    """
    return _uri(Image.fromarray(colours), "bmp")


def ramp_top(values: np.ndarray, minimum: float) -> float:
    """A round number that nearly all values are below."""
    sample = thinned(values, 2**12)
    sample = np.sort(sample[np.isfinite(sample)])
    high = max(minimum, float(sample[len(sample) * 98 // 100]) if sample.size else 0)
    power = 10.0 ** math.floor(math.log10(high))
    return math.ceil(high / power - 1e-6) * power


@cache
def _palette(ramp: Ramp) -> bytes:
    stops = np.array([ImageColor.getrgb(colour) for colour in ramp])
    places = np.linspace(0, len(ramp) - 1, LEVELS)
    colours = np.column_stack([np.interp(places, range(len(ramp)), channel) for channel in stops.T])
    return (
        np.vstack([colours.round(), (0, 0, 0), *(ImageColor.getrgb(colour) for colour, _ in MARKS.values())])
        .astype("uint8")
        .tobytes()
    )


def map_uri(values: np.ndarray, ramp: Ramp, top: float, classes: np.ndarray | None = None) -> str:
    """A map from 0 to `top`; transparent where it is NaN."""
    picks = (slice(None, None, math.ceil(max(values.shape) / MAX_MAP_SIDE)),) * 2
    values = values[picks]
    levels = np.where(np.isnan(values), INVALID, values.clip(0, top) * ((LEVELS - 1) / top) + 0.5).astype("uint8")
    if classes is not None:
        for entry, kind in enumerate(MARKS, INVALID + 1):
            levels[classes[picks] == kind] = entry
    image = Image.fromarray(levels)
    image.putpalette(_palette(ramp))
    return _uri(image, "png", compress_level=1, transparency=INVALID)
