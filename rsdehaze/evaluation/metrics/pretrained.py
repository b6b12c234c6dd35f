"""The pretrained weights that LPIPS and FID need, from the Hugging Face hub or from a folder of the user's."""

from importlib import metadata
from pathlib import Path

import safetensors
from torch import Tensor

from rsdehaze.errors import OptionError, SourceError, one_line
from rsdehaze.networks.authors import read_checkpoint
from rsdehaze.options import PathOrUrl

PUBLISHER, FILE = "timm", "model.safetensors"
NEEDS_EXTRA = "lpips and fid need more packages; install them with: pip install 'rsdehaze[perceptual]'"


def pretrained(model: str, prefix: str, folder: PathOrUrl | None) -> dict[str, Tensor]:
    """The tensors of `model` whose names begin with `prefix`. A folder holds each model in a folder of its name."""
    path = _downloaded(model) if folder is None else Path(folder, model, FILE)
    try:
        with safetensors.safe_open(path, "pt") as file:
            return {name: file.get_tensor(name) for name in file.offset_keys() if name.startswith(prefix)}
    except (OSError, safetensors.SafetensorError) as error:
        raise SourceError(
            f"cannot read {path}, which should be {FILE} of {PUBLISHER}/{model} ({one_line(error)})"
        ) from error


def _downloaded(model: str) -> Path:
    try:
        from huggingface_hub import hf_hub_download
    except ImportError as error:
        raise OptionError(NEEDS_EXTRA) from error
    try:
        return Path(hf_hub_download(f"{PUBLISHER}/{model}", FILE))
    except Exception as error:  # the hub's errors and those of its HTTP client share no other base
        raise SourceError(
            f"cannot fetch {PUBLISHER}/{model} from the Hugging Face hub; "
            f"pass --metric-weights with a folder that holds {model}/{FILE} ({one_line(error)})"
        ) from error


CALIBRATION = "lpips/weights/v0.1/vgg.pth"


def lpips_calibration() -> list[Tensor]:
    """The weight of each channel of VGG's five stages, from the package of LPIPS's authors."""
    try:
        content = metadata.distribution("lpips").locate_file(CALIBRATION).read_bytes()
    except (metadata.PackageNotFoundError, OSError) as error:
        raise OptionError(NEEDS_EXTRA) from error
    if (state := read_checkpoint(content)) is None:
        raise SourceError(f"{CALIBRATION} is damaged; reinstall the package lpips")
    return [state[name].flatten() for name in sorted(state)]
