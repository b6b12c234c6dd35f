"""The keywords that public functions share, documented once."""

import inspect
from collections.abc import Callable
from functools import wraps

from rsdehaze.errors import OptionError

MEANINGS = {
    "method": "The name of a method, from `rsdehaze methods`. `auto` chooses one that suits the bands.",
    "param": 'Parameters of the method, such as `{"window": 56}`.',
    "strength": "Scales the correction, from 0 to 2.",
    "weights": "A file from `rsdehaze.train`, or an author's checkpoint, in place of the shipped weights.",
    "guide": "Other dates of the same ground, clear or not, as files or arrays. `match` takes one clear scene.",
    "neighbours": "Use at most this many other dates, the nearest in time. The default is 8; 0 treats each alone.",
    "fill": "Fill cloud and shadow from the other dates, and mark those pixels as filled.",
    "model": "Your own network: an ONNX file or a torch module.",
    "radar": "Radar backscatter of the same ground, as a file or an array, for a network that takes it.",
    "sensor": "A preset of band names and wavelengths, such as `sentinel-2`, for bands that have no names.",
    "bands": "The name or wavelength of each band, in the order in which they are stored.",
    "level": "The processing level: `toa`, `sr`, `dn` or `display`.",
    "scale": "Reflectance is value x scale + offset. One number, or one for each band.",
    "offset": "In reflectance. One number, or one for each band.",
    "nodata": "The nodata value, in place of the scene's own.",
    "select": "The bands to use, in order, by name, common name or position from 1.",
    "resolution": "The pixel size in metres. The default is that of the finest band.",
    "mask": "A raster. Pixels where it is 0 or nodata are left alone.",
    "reference": "A clear scene, against which the report measures quality before and after.",
    "aoi": "Only this area: GeoJSON, WKT, a shapely geometry, or the bounds left, bottom, right and top.",
    "aoi_crs": "The CRS of `aoi`, if it is neither the scene's nor longitude and latitude.",
    "layers": "Also write the haze, uncertainty, class and transmission as a GeoTIFF.",
    "polygons": "Also write the outline of each class as GeoJSON.",
    "cog": "Write a Cloud Optimized GeoTIFF with overviews.",
    "co": 'GDAL creation options, such as `{"COMPRESS": "ZSTD"}`.',
    "overwrite": "Replace an existing output.",
    "report": "Write the report beside the output, as JSON and HTML.",
    "metric_weights": "A folder with the networks of `lpips` and `fid`, in place of the Hugging Face hub.",
    "tile_size": "The side of a tile in pixels. It changes memory and speed, not the result.",
    "device": "`auto`, `cpu`, `cuda`, `cuda:N` or `mps`.",
    "workers": "The number of threads. The default is one for each core, up to 16.",
    "scheduler": "The address of a dask.distributed cluster to run the tiles on.",
    "progress": "Called as `progress(done, total)` while the work goes on.",
    "seed": "Decides every random choice.",
}


class UnknownKeyword(OptionError, TypeError):
    """A function was given a keyword that does not apply to it."""


def public[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Add the shared keywords to the `Args:` of a function's docstring, and refuse others with an `OptionError`."""
    names, text = list(inspect.signature(function).parameters), inspect.getdoc(function) or ""
    shared = "".join(
        f"\n    {name}: {MEANINGS[name]}" for name in names if name in MEANINGS and f" {name}: " not in text
    )
    head, gap, tail = text.partition("\n\nReturns:")
    function.__doc__ = head + shared + gap + tail

    @wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if unknown := [name for name in keywords if name not in names]:
            hint = (
                "it applies to files; see dehaze_file and open_scene"
                if "data" in names and unknown[0] in MEANINGS
                else f"it has {', '.join(names)}"
            )
            raise UnknownKeyword(f"{function.__name__} has no option {unknown[0]!r}; {hint}")
        return function(*arguments, **keywords)

    return checked
