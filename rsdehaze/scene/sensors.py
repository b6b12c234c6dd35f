"""Band names and centre wavelengths, in micrometres. A new sensor is one row."""

from dataclasses import dataclass, replace

from rsdehaze.errors import OptionError

SENSOR_TAG = "SENSOR"

# STAC's common names, and the spellings of odc-stac, Planet and Maxar. Compared in lower case without separators.
COMMON_NAMES = {
    "coastal": 0.443, "coastalblue": 0.443, "coastalaerosol": 0.443, "aerosol": 0.443, "deepblue": 0.443,
    "blue": 0.49, "greeni": 0.531, "green": 0.56, "yellow": 0.61, "red": 0.665,
    "rededge": 0.72, "rededge1": 0.705, "rededge2": 0.74, "rededge3": 0.783,
    "rededge071": 0.705, "rededge075": 0.74, "rededge078": 0.783,
    "nir": 0.84, "nir1": 0.84, "nearinfrared": 0.84, "nearir": 0.84, "broadnir": 0.84,
    "nir08": 0.865, "nirnarrow": 0.865, "nir2": 0.88,
    "nir09": 0.945, "watervapour": 0.945, "watervapor": 0.945, "cirrus": 1.375,
    "swir16": 1.61, "swir1": 1.61, "swir22": 2.2, "swir2": 2.2,
    "lwir": 11.0, "lwir11": 10.9, "lwir12": 12.0, "thermal": 11.0, "tir": 11.0, "tirs1": 10.9, "tirs2": 12.0,
}  # fmt: skip


@dataclass(frozen=True)
class Sensor:
    """`stacks` are the band orders of files without names. `numbered` sensors can be recognised from band names."""

    name: str
    wavelengths: dict[str, float]
    stacks: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    numbered: bool = False

    def stack(self, count: int) -> list[str]:
        orders = [list(self.wavelengths), *(stack.split() for stack in self.stacks)]
        for order in orders:
            if len(order) == count:
                return order
        counts = ", ".join(str(len(order)) for order in orders)
        raise OptionError(f"{self.name} stacks have {counts} bands, not {count}; name the bands with --bands")


def _bands(text: str) -> dict[str, float]:
    return {name: float(wavelength) for name, wavelength in (item.split("=") for item in text.split())}


_TM = "B1=.485 B2=.56 B3=.66 B4=.835 B5=1.65 B6=11.45 B7=2.22"
_OLI = "B1=.443 B2=.482 B3=.561 B4=.655 B5=.865 B6=1.609 B7=2.201 B8=.59 B9=1.373 B10=10.9 B11=12"
_MSI = "B1=.443 B2=.492 B3=.56 B4=.665 B5=.704 B6=.74 B7=.783 B8=.833 B8A=.865 B9=.945 B10=1.374 B11=1.614 B12=2.202"
_MSI_STACKS = ("B1 B2 B3 B4 B5 B6 B7 B8 B8A B9 B11 B12", "B2 B3 B4 B5 B6 B7 B8 B8A B11 B12", "B2 B3 B4 B8 B11 B12")
_MSI_ALIASES = ("s2", "sentinel-2a", "sentinel-2b", "sentinel-2c")
_OLI_STACKS = ("B1 B2 B3 B4 B5 B6 B7", "B2 B3 B4 B5 B6 B7")
_SUPERDOVE = "coastal=.443 blue=.49 green_i=.531 green=.565 yellow=.61 red=.665 rededge=.705 nir=.865"
_WORLDVIEW = "coastal=.427 blue=.478 green=.546 yellow=.608 red=.659 rededge=.724 nir=.833 nir2=.9"
_BGRN = ("blue green red nir",)

SENSORS = (
    Sensor("sentinel-2", _bands(_MSI), (*_MSI_STACKS, "B2 B3 B4 B8"), _MSI_ALIASES, True),
    Sensor("landsat-8", _bands(_OLI), (*_OLI_STACKS, "B2 B3 B4 B5"), ("landsat-9",), True),
    Sensor("landsat-7", _bands(_TM), ("B1 B2 B3 B4 B5 B7", "B1 B2 B3 B4"), ("landsat-4", "landsat-5"), True),
    # The scanner's last band spans 0.8 to 1.1, but its detector fades early.
    Sensor("landsat-1", _bands("B4=.55 B5=.65 B6=.75 B7=.91"), (), ("landsat-2", "landsat-3")),
    Sensor("landsat-5-mss", _bands("B1=.55 B2=.65 B3=.75 B4=.91"), (), ("landsat-4-mss",)),
    Sensor("modis", _bands("B1=.645 B2=.859 B3=.469 B4=.555 B5=1.24 B6=1.64 B7=2.13"), ("B1 B2 B3 B4",)),
    Sensor("planetscope", _bands(_SUPERDOVE), _BGRN, ("planet", "superdove")),
    Sensor("planetscope-ps2", _bands("blue=.485 green=.545 red=.63 nir=.82"), (), ("dove", "dove-classic", "ps2")),
    Sensor("worldview", _bands(_WORLDVIEW), _BGRN, ("worldview-2", "worldview-3")),
    Sensor("pleiades", _bands("blue=.49 green=.56 red=.65 nir=.84"), (), ("pleiades-1a", "pleiades-1b")),
    Sensor("gaofen", _bands("blue=.485 green=.555 red=.66 nir=.83"), (), ("gaofen-1", "gaofen-2")),
    Sensor("naip", _bands("red=.635 green=.555 blue=.465 nir=.85"), ("red green blue",)),
)


def simplified(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def known_sensor(name: str) -> Sensor | None:
    """Landsat satellites that share their bands keep their own names."""
    for sensor in SENSORS:
        for own in (sensor.name, *sensor.aliases):
            if simplified(own) == simplified(name):
                return replace(sensor, name=own) if own.startswith("landsat") else sensor
    return None


def find_sensor(name: str) -> Sensor:
    if sensor := known_sensor(name):
        return sensor
    raise OptionError(f"there is no sensor {name!r}; choose from {', '.join(sensor.name for sensor in SENSORS)}")
