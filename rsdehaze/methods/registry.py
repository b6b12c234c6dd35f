"""Methods by name. Each is imported only when it is used."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.methods.base import METHOD_OPTIONS, Method
from rsdehaze.options import Options
from rsdehaze.scene.bands import BandSet

BUILT_IN = {
    "physnet": "rsdehaze.methods.physnet:Physnet",
    "dcp": "rsdehaze.methods.dcp:BandwiseDarkChannel",
    "dcp-he": "rsdehaze.methods.dcp_he:HeDarkChannel",
    "htm": "rsdehaze.methods.htm:HazeThicknessMap",
    "hot": "rsdehaze.methods.hot:HazeOptimizedTransform",
    "dos": "rsdehaze.methods.dos:DarkObjectSubtraction",
    "cirrus": "rsdehaze.methods.cirrus:CirrusCorrection",
    "cap": "rsdehaze.methods.cap:ColourAttenuation",
    "haze-lines": "rsdehaze.methods.haze_lines:HazeLines",
    "match": "rsdehaze.methods.match:Match",
    "equalize": "rsdehaze.methods.equalize:Equalize",
    "clahe": "rsdehaze.methods.clahe:Clahe",
    "aclahe": "rsdehaze.methods.clahe:AdaptiveClahe",
    "ssr": "rsdehaze.methods.retinex:SingleScaleRetinex",
    "msr": "rsdehaze.methods.retinex:MultiScaleRetinex",
    "msrcr": "rsdehaze.methods.retinex:ColourRestoringRetinex",
    "homomorphic": "rsdehaze.methods.homomorphic:Homomorphic",
    "white-balance": "rsdehaze.methods.white_balance:WhiteBalance",
    "weather": "rsdehaze.methods.weather:Weather",
}
AUTO_SUMMARY = "physnet where the bands' wavelengths are known, otherwise dcp"


def method_class(name: str) -> type[Method]:
    if name not in BUILT_IN:
        raise MethodError(f"there is no method {name!r}; choose from auto, {', '.join(BUILT_IN)}")
    return resolve_name(BUILT_IN[name])


def choose_method(options: Options, bands: BandSet) -> tuple[str, Method]:
    name = options.method
    if name == "auto":
        from rsdehaze.methods.physnet import obstacle

        name = "dcp" if obstacle(bands) and not options.weights else "physnet"
    method = method_class(name).configured(name, options.param)
    for option in METHOD_OPTIONS:
        if getattr(options, option) is not None and option not in method.takes:
            raise OptionError(f"--{option} does not apply to the method {name}")
    return name, method


def describe_methods() -> list[dict[str, Any]]:
    described = [{"name": "auto", "summary": AUTO_SUMMARY, "radiometric": True, "parameters": {}, "help": {}}]
    for name in BUILT_IN:
        kind = method_class(name)
        described.append(
            {
                "name": name,
                "summary": (kind.__doc__ or "").strip().partition("\n")[0].rstrip("."),
                "radiometric": kind.radiometric,
                "parameters": {item.name: item.default for item in fields(kind)},
                "help": {item.name: item.metadata.get("help", "") for item in fields(kind)},
            }
        )
    return described
