"""Options that several commands share. They are checked in `rsdehaze.options`, as Python's keywords are."""

from collections.abc import Callable
from typing import Any

import click

from rsdehaze.options import LEVELS

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def together(*decorators: Decorator) -> Decorator:
    def apply(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


overwrite = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
quiet = click.option("-q", "--quiet", is_flag=True, help="Print nothing but errors.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Also print what was found, and GDAL's own messages.")
device = click.option("--device", metavar="NAME", help="auto (default), cpu, cuda, cuda:N or mps.")
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Random seed.")
creation = click.option("--co", multiple=True, metavar="NAME=VALUE", help="GeoTIFF creation option. Repeatable.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Run the tiles on this dask.distributed cluster.")

scene = together(
    click.option("--sensor", metavar="NAME", help="Band preset, such as sentinel-2, landsat-8, planetscope or naip."),
    click.option("--bands", metavar="LIST", help="Names or wavelengths, in file order: blue,green,red,nir."),
    click.option("--level", metavar="|".join(LEVELS), help="Processing level."),
    click.option("--scale", metavar="LIST", help="Reflectance = value x scale + offset. One, or one per band."),
    click.option("--offset", metavar="LIST", help="In reflectance. One, or one per band."),
    click.option("--nodata", metavar="NUMBER", help="Nodata value, in place of the file's."),
)
subset = together(
    click.option(
        "--select", metavar="LIST", help="Use only these bands, in this order: B02,B03,B04 or red,nir or 1,2."
    ),
    click.option("--resolution", metavar="METRES", help="Pixel size of the output. Default: the finest band's."),
    click.option("--mask", metavar="FILE", help="Pixels where this raster is 0 or nodata are left alone."),
)
correction = together(
    click.option("--strength", metavar="NUMBER", help="Scales the correction: 0 to 2, default 1."),
    click.option("--weights", metavar="FILE", help="Weights from `rsdehaze train`, or an author's checkpoint."),
)
method = together(
    click.option("--method", default="auto", metavar="NAME", show_default=True, help="See `rsdehaze methods`."),
    click.option("--param", multiple=True, metavar="NAME=VALUE", help="A parameter of the method. Repeatable."),
    correction,
    click.option("--guide", multiple=True, metavar="FILE", help="Another date, clear or not. Repeatable."),
    click.option("--neighbours", metavar="N", help="Use at most N other dates. Default: 8."),
    click.option("--fill", is_flag=True, help="Fill cloud and shadow from the other dates."),
    click.option("--model", metavar="FILE", help="Your own network, as ONNX. Describe it with --param."),
    click.option("--radar", metavar="FILE", help="Backscatter of the same ground, for a network that takes it."),
)
area = together(
    click.option("--aoi", metavar="AREA", help="Only this area: GeoJSON, WKT or LEFT,BOTTOM,RIGHT,TOP."),
    click.option("--aoi-crs", metavar="CRS", help="The area's CRS, if not the scene's or longitude and latitude."),
)
cog = click.option("--cog", is_flag=True, help="Write a Cloud Optimized GeoTIFF with overviews.")
output = together(
    area,
    cog,
    click.option("--polygons", is_flag=True, help="Also write the areas of haze, cloud and shadow as GeoJSON."),
    click.option("--layers", is_flag=True, help="Also write haze, uncertainty, class and transmission."),
    creation,
    overwrite,
    click.option("--report/--no-report", default=True, help="Write the report beside the output (default)."),
)
tiles = together(
    click.option("--tile-size", metavar="PIXELS", help="Rounded up to a multiple of 64. Changes no result."),
    click.option("-j", "--workers", metavar="NUMBER", help="Threads. Default: one per core, up to 16."),
)
