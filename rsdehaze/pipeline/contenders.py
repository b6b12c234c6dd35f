"""The methods that a benchmark runs, each with its own settings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from rsdehaze.errors import OptionError
from rsdehaze.methods.base import METHOD_OPTIONS
from rsdehaze.methods.registry import OWN_MODEL, describe_methods, method_class
from rsdehaze.metrics.names import comma_list
from rsdehaze.networks.weights import NETWORKS, Weights
from rsdehaze.options import Options

CIRCULAR = "the clear scene as a guide would be circular, so name another scene in a `guide` column"


@dataclass(frozen=True)
class Contender:
    label: str
    method: str
    settings: dict[str, str]

    @property
    def takes_guide(self) -> bool:
        return self.method != "auto" and "guide" in method_class(self.method).takes

    def options(self) -> dict[str, Any]:
        """Keywords for `dehaze_file`."""
        own = {name: value for name, value in self.settings.items() if name in ("strength", *METHOD_OPTIONS)}
        return {"method": self.method, "param": {k: v for k, v in self.settings.items() if k not in own}, **own}

    def parameter_count(self, ran: str) -> int | None:
        """Of the network that the method `ran` used; None for one from outside."""
        if ran not in NETWORKS:
            return None
        return sum(tensor.numel() for tensor in Weights.open(ran, self.settings.get("weights")).build().parameters())


def contenders(given: str | Sequence[str] | None) -> list[Contender]:
    """From a list such as `dcp,window=56,physnet`, in which settings follow their method. The default is all."""
    found: list[Contender] = []
    for item in comma_list(given) or _every_method():
        name, is_setting, value = item.partition("=")
        if not is_setting:
            found.append(Contender(item, item, {}))
        elif not found:
            raise OptionError(f"--method: the setting {item} must follow a method, as in dcp,{item}")
        elif name == "guide":
            raise OptionError(f"--method: one guide cannot serve every pair; {CIRCULAR}")
        else:
            last = found[-1]
            found[-1] = replace(last, label=f"{last.label},{item}", settings=last.settings | {name: value})
    for contender in found:
        options = Options.parse(**contender.options())
        if contender.method != "auto":
            method_class(contender.method).configured(contender.method, options.param)
    return list({contender.label: contender for contender in found}.values())


def _every_method() -> list[str]:
    """Less `auto`, which would repeat another row, and those that cannot run as they are."""
    listed = (method["name"] for method in describe_methods() if "error" not in method)
    return [name for name in listed if name not in ("auto", *OWN_MODEL)]
