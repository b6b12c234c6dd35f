"""White cloud that physnet can take for snow, and the rules that mark it. All work on cells of reflectance."""

from torch import Tensor

from rsdehaze.ops.cells import Cells
from rsdehaze.ops.filters import box_filter, smoothstep

# From this reflectance, only snow, salt and cloud are white.
WHITE = (0.4, 0.5)
# Trees and shrubs make snow rougher than this share of its brightness, as a mean over that radius. Cloud is smoother.
CLOUD_ROUGHNESS, RADIUS_CELLS = (0.045, 0.07), 3
# A deviation below this is rounding.
SINGLE_VALUE = 1e-5
# What each rule adds to the log odds of cloud. The second overrules the network.
OVERCAST_ODDS, SATURATED_ODDS = 5, 30


def smooth_and_white(cells: Cells, shortest: int) -> Tensor:
    """1 where it takes SWIR or another date to tell overcast from bare snow. `shortest` is the bluest visible band."""
    brightness = cells.mean[shortest, None]
    mean = box_filter(cells.weight[shortest, None], RADIUS_CELLS)
    roughness = mean((cells.roughness / cells.mean.clamp_min(WHITE[0])).amax(0, keepdim=True))
    return smoothstep(brightness.minimum(mean(brightness)), *WHITE) * (1 - smoothstep(roughness, *CLOUD_ROUGHNESS))


def saturated(cells: Cells, band: int) -> Tensor:
    """True in white cells of a single value, where no ground shows."""
    return ((cells.deviation[band] < SINGLE_VALUE) & (cells.weight[band] == 1) & (cells.mean[band] > WHITE[1]))[None]
