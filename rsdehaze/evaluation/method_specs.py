"""The methods of a benchmark, each with its settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from rsdehaze.errors import MethodError, OptionError
from rsdehaze.evaluation.metrics.names import comma_list
from rsdehaze.methods.base import METHOD_OPTIONS
from rsdehaze.methods.registry import OWN_MODEL, describe_methods, method_class
from rsdehaze.options import MethodOptions

CIRCULAR = "the clear scene as a guide would be circular, so name another scene in a `guide` column"


@dataclass(frozen=True)
class MethodSpec:
    """A method with its settings, and its label in the table."""

    label: str
    method: str
    settings: dict[str, Any]

    @property
    def takes_guide(self) -> bool:
        return self.method != "auto" and "guide" in method_class(self.method).takes

    def options(self, radar: Any = None) -> dict[str, Any]:
        """Keywords for `dehaze_file`, with a pair's `radar` if the settings ask for it."""
        own = {name: value for name, value in self.settings.items() if name in ("strength", *METHOD_OPTIONS)}
        own |= {"radar": radar} if "radar" in own else {}
        return {"method": self.method, "param": {k: v for k, v in self.settings.items() if k not in own}, **own}


def method_specs(given: str | Sequence[str] | None, model: Any = None) -> list[MethodSpec]:
    """From a list such as `dcp,window=56,physnet`, in which settings follow their method. The default is all.

    A `model` serves each method `model` that names no file of its own, and is added if there is none.
    """
    found: list[MethodSpec] = []
    for item in comma_list(given) or _every_method():
        name, is_setting, value = item.partition("=")
        if not is_setting:
            found.append(MethodSpec(item, item, {}))
        elif not found:
            raise OptionError(f"--method: the setting {item} must follow a method, as in dcp,{item}")
        elif name == "guide":
            raise OptionError(f"--method: one guide cannot serve every pair; {CIRCULAR}")
        elif name == "radar" and value != "yes":
            raise OptionError("--method: write radar=yes, and name each pair's file in a `radar` column")
        else:
            last = found[-1]
            found[-1] = replace(last, label=f"{last.label},{item}", settings=last.settings | {name: value})
    if model is not None:
        if not any(spec.method == "model" and "model" not in spec.settings for spec in found):
            found.append(MethodSpec("model", "model", {}))
        if isinstance(model, str | PathLike) and not Path(model).is_file():
            raise MethodError(f"cannot read the model {model}: there is no such file")
        found = [
            replace(spec, settings={"model": model} | spec.settings) if spec.method == "model" else spec
            for spec in found
        ]
    for spec in found:
        options = MethodOptions(**spec.options())
        if spec.method != "auto":
            method_class(spec.method).configured(spec.method, options.param)
    return list({spec.label: spec for spec in found}.values())


def _every_method() -> list[str]:
    """Less `auto`, which would repeat another row, and those that cannot run as they are."""
    listed = (method["name"] for method in describe_methods() if "error" not in method)
    return [name for name in listed if name not in ("auto", *OWN_MODEL)]
