"""Methods by name. Each is imported only when it is used."""

from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.methods import plugins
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
    "aodnet": "rsdehaze.methods.classic_networks:AodNet",
    "dehazenet": "rsdehaze.methods.classic_networks:DehazeNet",
    "mscnn": "rsdehaze.methods.classic_networks:Mscnn",
}
# Kept apart, since it cannot run without a model: whatever goes through every built-in method leaves it out.
OWN_MODEL = {"model": "rsdehaze.methods.own_model:OwnModel"}
AUTO_SUMMARY = "physnet where the bands' wavelengths are known, otherwise dcp; model, if one is given"


def method_class(name: str) -> type[Method]:
    if path := (BUILT_IN | OWN_MODEL).get(name):
        return resolve_name(path)
    if name not in (installed := _plug_ins()):
        known = ", ".join(["auto", *BUILT_IN, *OWN_MODEL, *installed])
        raise MethodError(f"there is no method {name!r}; choose from {known}")
    return plugins.load(name, installed[name])


def _plug_ins() -> dict[str, list[str]]:
    """A plug-in cannot take the place of a built-in method."""
    return {name: paths for name, paths in plugins.installed().items() if name not in ("auto", *BUILT_IN, *OWN_MODEL)}


def choose_method(options: Options, bands: BandSet) -> tuple[str, Method]:
    name = options.method
    if name == "auto" and options.model is not None:
        name = "model"
    elif name == "auto":
        from rsdehaze.methods.physnet import obstacle

        name = "dcp" if obstacle(bands) and not options.weights else "physnet"
    method = method_class(name).configured(name, options.param)
    for option in METHOD_OPTIONS:
        if getattr(options, option) is not None and option not in method.takes:
            raise OptionError(f"--{option} does not apply to the method {name}")
    return name, method


def describe_methods() -> list[dict[str, Any]]:
    """A plug-in that does not load is listed with its `error`."""
    described = [_description("auto", AUTO_SUMMARY)]
    for name in (*BUILT_IN, *OWN_MODEL, *_plug_ins()):
        try:
            kind = method_class(name)
        except MethodError as error:
            described.append(_description(name, f"Unavailable: {error}") | {"error": str(error)})
        else:
            described.append(_description(name, (kind.__doc__ or "").strip().partition("\n")[0].rstrip("."), kind))
    return described


def _description(name: str, summary: str, kind: type[Method] = Method) -> dict[str, Any]:
    return {
        "name": name,
        "summary": summary,
        "radiometric": kind.radiometric,
        "parameters": {item.name: item.default for item in fields(kind)},
        "help": {item.name: item.metadata.get("help", "") for item in fields(kind)},
    }
