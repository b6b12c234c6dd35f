"""Methods by name, built in or registered by other packages. Each is imported only when it is used."""

from contextlib import suppress
from dataclasses import fields
from pkgutil import resolve_name
from typing import Any

from rsdehaze.errors import MethodError, OptionError, one_line
from rsdehaze.methods.base import METHOD_OPTIONS, Method
from rsdehaze.methods.physnet import why_unsupported
from rsdehaze.ops.device import tile_settings
from rsdehaze.options import MethodOptions
from rsdehaze.scene.scene import Scene

BUILT_IN = {
    "physnet": "rsdehaze.methods.physnet:Physnet",
    "dcp": "rsdehaze.methods.dcp:BandwiseDarkChannel",
    "dcp-he": "rsdehaze.methods.baselines.priors:HeDarkChannel",
    "htm": "rsdehaze.methods.baselines.subtraction:HazeThicknessMap",
    "hot": "rsdehaze.methods.baselines.subtraction:HazeOptimizedTransform",
    "dos": "rsdehaze.methods.baselines.subtraction:DarkObjectSubtraction",
    "cirrus": "rsdehaze.methods.baselines.subtraction:CirrusCorrection",
    "cap": "rsdehaze.methods.baselines.priors:ColourAttenuation",
    "haze-lines": "rsdehaze.methods.baselines.priors:HazeLines",
    "match": "rsdehaze.methods.match:Match",
    "equalize": "rsdehaze.methods.enhance.histogram:Equalize",
    "clahe": "rsdehaze.methods.enhance.histogram:Clahe",
    "aclahe": "rsdehaze.methods.enhance.histogram:AdaptiveClahe",
    "ssr": "rsdehaze.methods.enhance.retinex:SingleScaleRetinex",
    "msr": "rsdehaze.methods.enhance.retinex:MultiScaleRetinex",
    "msrcr": "rsdehaze.methods.enhance.retinex:ColourRestoringRetinex",
    "homomorphic": "rsdehaze.methods.enhance.retinex:Homomorphic",
    "white-balance": "rsdehaze.methods.enhance.weather:WhiteBalance",
    "weather": "rsdehaze.methods.enhance.weather:Weather",
    "aodnet": "rsdehaze.methods.baselines.networks:AodNet",
    "dehazenet": "rsdehaze.methods.baselines.networks:DehazeNet",
    "mscnn": "rsdehaze.methods.baselines.networks:Mscnn",
    "lfdnet": "rsdehaze.methods.baselines.learned:LfdNet",
    "ffanet": "rsdehaze.methods.baselines.learned:FfaNet",
    "dehazeformer": "rsdehaze.methods.baselines.learned:DehazeFormer",
    "spagan": "rsdehaze.methods.baselines.learned:SpaGan",
    "cyclegan": "rsdehaze.methods.baselines.learned:CycleGan",
    "diffusion": "rsdehaze.methods.baselines.learned:Diffusion",
}
# Kept apart, since it cannot run without a model: whatever goes through every built-in method leaves it out.
OWN_MODEL = {"model": "rsdehaze.methods.model:OwnModel"}
ENTRY_POINT_GROUP = "rsdehaze.methods"
AUTO_SUMMARY = "physnet where the bands' wavelengths are known, otherwise dcp; model, if one is given"


def method_class(name: str) -> type[Method]:
    """Import the method of this name. Plug-ins are looked for only if it is not built in."""
    if path := (BUILT_IN | OWN_MODEL).get(name):
        return resolve_name(path)
    if name not in (installed := _usable_plugins()):
        known = ", ".join(["auto", *BUILT_IN, *OWN_MODEL, *installed])
        raise MethodError(f"there is no method {name!r}; choose from {known}")
    return _load_plugin(name, installed[name])


def _usable_plugins() -> dict[str, list[str]]:
    """Those installed, less any that would take the place of a built-in method."""
    return {name: paths for name, paths in installed_plugins().items() if name not in ("auto", *BUILT_IN, *OWN_MODEL)}


def choose_method(options: MethodOptions, scene: Scene, needs_haze: bool = False) -> Method:
    """The method for a scene, checked against everything that needs no pixels."""
    name, bands = options.method, scene.bands
    if name == "auto" and options.model is not None:
        name = "model"
    elif name == "auto":
        name = "dcp" if why_unsupported(bands) and not (options.weights or options.guide) else "physnet"
    method = method_class(name).configured(name, options.param)
    for option in METHOD_OPTIONS:
        if getattr(options, option) not in (None, ()) and option not in method.takes:
            raise OptionError(f"--{option} does not apply to the method {name}")
    if len(options.guide) < method.min_guides:
        raise MethodError(f"{name} needs a clear scene of the same ground; pass it with --guide")
    if len(options.guide) > method.max_guides:
        raise OptionError(f"the method {name} takes at most {method.max_guides} guide, not {len(options.guide)}")
    if (options.fill or options.neighbours) and not method.uses_dates(options):
        hint = why_unsupported(bands) or "use physnet with its shipped weights"
        raise OptionError(f"{name} cannot use other dates here, as --neighbours and --fill need; {hint}")
    if needs_haze and not method.coarse:
        raise MethodError(f"{name} estimates no haze layers or polygons; use physnet or dcp")
    with tile_settings():
        method.check(scene.header, bands, options)
    return method


def describe_methods() -> list[dict[str, Any]]:
    """Each method's name, summary and parameters. A plug-in that does not load is listed with its `error`."""
    described = [_description("auto", AUTO_SUMMARY)]
    for name in (*BUILT_IN, *OWN_MODEL, *_usable_plugins()):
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


def installed_plugins() -> dict[str, list[str]]:
    """The `module:Class` paths registered under each name. Reads every installed package's metadata."""
    from importlib.metadata import distributions

    paths: dict[str, set[str]] = {}
    for package in distributions():
        with suppress(TypeError, ValueError):  # entry_points() would give up at the first damaged package
            for point in package.entry_points.select(group=ENTRY_POINT_GROUP):
                paths.setdefault(point.name, set()).add(point.value)
    return {name: sorted(paths[name]) for name in sorted(paths)}


def _load_plugin(name: str, paths: list[str]) -> type[Method]:
    if len(paths) > 1:
        raise MethodError(f"several plug-ins are called {name} ({', '.join(paths)}); uninstall all but one")
    try:
        kind = resolve_name(paths[0].partition("[")[0].strip())
    except (Exception, SystemExit) as error:  # importing another package may do anything
        raise MethodError(f"the plug-in {name} ({paths[0]}) failed to load: {one_line(error)}") from error
    if not (isinstance(kind, type) and issubclass(kind, Method)):
        raise MethodError(f"the plug-in {name} ({paths[0]}) must be a subclass of rsdehaze.Method")
    if plain := [item.name for item in fields(kind) if "choices" not in item.metadata]:
        raise MethodError(f"the plug-in {name} ({paths[0]}) must declare {plain[0]} with rsdehaze.parameter")
    return kind
