"""What the methods share that take `--radar`."""

from torch import Tensor

from rsdehaze.methods.base import Patch, Survey

# Gaps in the radar get a warning from this share of the valid ground.
MAX_MISSING_SHARE = 0.05


def coverage_advice(survey: Survey) -> list[str]:
    """A warning if there is radar, but not for much of the scene."""
    if survey.options.radar is None:
        return []
    ground = survey.gather(lambda patch: patch.weight().amax(0, keepdim=True))
    missing = float((survey.gather(_gaps) * ground).sum() / ground.sum())
    if missing < MAX_MISSING_SHARE:
        return []
    return [f"The radar is missing for about {missing:.0%} of the scene. There the network sees made-up values."]


def _gaps(patch: Patch) -> Tensor:
    assert patch.radar is not None
    return patch.radar.isnan().any(0, keepdim=True)
