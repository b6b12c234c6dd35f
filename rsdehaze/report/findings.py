"""A report's numbers in plain words. Change from the input is never called quality."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from rsdehaze.errors import for_caller

Data = Mapping[str, Any]
# ERGAS on haze-free ground above this is a change of several percent to pixels that needed none.
HARMFUL_ERGAS = 5
# Below and above these mean amounts, haze is called thin and dense.
THIN_AMOUNT, DENSE_AMOUNT = 0.15, 0.4
# Scores within this share of each other are called the same.
SAME_WITHIN = 0.01
# The report's name for the share of each class, in the order of their numbers.
FRACTIONS = ("clear_fraction", "corrected_fraction", "opaque_cloud_fraction", "shadow_fraction", "filled_fraction")
# A scene is overcast from this share of cloud, and a veil is worth a word from this blue reflectance.
OVERCAST, NOTABLE_VEIL = 0.85, 0.01
UNITS = {"toa": "reflectance", "sr": "reflectance", "dn": "working units", "display": "display value, 0 to 1"}
NOT_RADIOMETRIC = "This method enhances the picture: its output is not radiometric."


@dataclass(frozen=True)
class Finding:
    title: str
    text: str
    warning: bool = False


def percent(share: float) -> str:
    """Never 0% or 100% unless it is exactly so."""
    return "<1%" if 0 < share < 0.01 else ">99%" if 0.99 < share < 1 else f"{share:.0%}"


def against_reference(metrics: Data | None) -> Data | None:
    """The scores `before` and `after`, whether or not they may be called quality."""
    return (metrics or {}).get("quality") or (metrics or {}).get("agreement")


def warnings_of(haze: Data) -> list[Finding]:
    """What a user must not overlook: an overcast scene, or a veil that was left."""
    if (cloud := haze["opaque_cloud_fraction"] or 0) >= OVERCAST:
        return [
            Finding(
                "Overcast",
                f"The scene is overcast: cloud hides {percent(cloud)} of the ground. Use another date.",
                True,
            )
        ]
    if (veil := haze.get("likely_veil") or 0) >= NOTABLE_VEIL:
        text = (
            f"An even veil of about {veil:.2f} in blue reflectance is likely, but one scene cannot tell it from pale "
            "ground or a low sun, so it was left. Another date as --guide settles it; --strength 2 removes it."
        )
        return [Finding("A veil may remain", for_caller(text), True)]
    return []


def findings(data: Data) -> list[Finding]:
    """The paragraphs of the HTML report, in order."""
    metrics, found = data["metrics"], []
    if not data["settings"]["radiometric"]:
        advice = " Use it for viewing, not for indices, classification or time series."
        found.append(Finding("Not radiometric", NOT_RADIOMETRIC + advice, True))
    if not metrics:
        found.append(Finding("Not measured", "The run was made without a report or a reference."))
    elif not metrics["change"]["scene"]["pixels"]:
        found.append(Finding("Nothing to measure", "No pixel that was sampled is valid in every spectral band.", True))
    else:
        found += [
            *warnings_of(data["haze"]),
            _change(data),
            *_haze_free(metrics),
            *_unrecovered(data),
            _reference(metrics),
        ]
    return found + [Finding("About the input", advice, True) for advice in data["scene"]["advice"]]


def _change(data: Data) -> Finding:
    haze, change = data["haze"], data["metrics"]["change"]
    sentences = []
    if share := haze["corrected_fraction"]:
        amount = haze["mean_amount"] / share
        kind = "thin" if amount < THIN_AMOUNT else "moderate" if amount < DENSE_AMOUNT else "dense"
        sentences.append(f"Haze was found over {percent(share)} of the valid pixels, where it is {kind} on average.")
    elif share is not None:
        sentences.append("No haze that can be removed was found.")
    if change["changed_fraction"]:
        band = max(change["scene"]["bands"], key=lambda band: abs(band["bias"] or 0))
        sentences.append(f"The method changed {percent(change['changed_fraction'])} of the pixels.")
        if bias := band["bias"]:
            move = f"{'down' if bias < 0 else 'up'} by {abs(bias):.2g} ({UNITS[data['scene']['level']]})"
            sentences.append(f"The mean moved most in {band['name']}, {move}.")
    else:
        sentences.append(f"No {'sampled ' * (change['pixel_step'] > 1)}pixel changed.")
    return Finding("What changed", " ".join(sentences))


def _haze_free(metrics: Data) -> list[Finding]:
    ergas = metrics["change"]["haze_free"]["ergas"]
    if ergas is None or not metrics["change"]["changed_fraction"]:
        return []
    if ergas > HARMFUL_ERGAS:
        text = (
            f"Ground that looks free of haze changed by about {ergas:.0f}% (ERGAS). Check it before using its values."
        )
        return [Finding("Clear ground changed too", text, True)]
    moved = "did not change" if ergas == 0 else f"changed by about {ergas:.1f}% (ERGAS)"
    return [Finding("Clear ground", f"Ground that looks free of haze {moved}.")]


def _unrecovered(data: Data) -> list[Finding]:
    share = data["haze"]["opaque_cloud_fraction"]
    if share is None:
        return []
    hidden, filled = share + (data["haze"].get("shadow_fraction") or 0), data["haze"].get("filled_fraction")
    text = "No pixel was marked as cloud or shadow, but they can be missed: look at the picture."
    if hidden:
        text = f"Cloud hides the ground under {percent(share)} of the valid pixels, and {percent(hidden - share)} lie "
        text += "in its shadow. They are unchanged, and are not measurements of the ground: mask them."
    if filled:
        text += f" {percent(filled)} of the pixels were filled from other dates."
    return [Finding("What could not be recovered", text, hidden >= 0.01)]


def _reference(metrics: Data) -> Finding:
    scores = against_reference(metrics)
    if scores is None:
        return Finding(
            "Change is not quality",
            "Without a clear reference, the numbers say how far the output is from the input, not how near it is to "
            "the truth. Pass --reference to measure that.",
        )
    before, after = scores["before"], scores["after"]
    names = [name for name in ("sam", "ergas") if before[name] is not None and after[name] is not None]
    moves = ", ".join(
        f"{name.upper()} {before[name]:.2f} to {after[name]:.2f}{' degrees' * (name == 'sam')}" for name in names
    )
    if not names:
        return Finding("Nothing to compare", "The reference and the scene share no pixel that can be scored.", True)
    if metrics["kind"] == "circular":
        text = "The method was guided by this same scene, so agreement with it is expected and proves nothing"
        return Finding(
            "The reference is the method's own guide", f"{text} ({moves}). Score against another date.", True
        )
    better = any(after[name] < before[name] * (1 - SAME_WITHIN) for name in names)
    worse = any(after[name] > before[name] * (1 + SAME_WITHIN) + 1e-3 for name in names)
    verdict = {
        (True, False): "The output is closer to the reference than the input was",
        (False, True): "The output is further from the reference than the input was",
        (True, True): "The output is closer to the reference by one score and further by the other",
        (False, False): "The output is about as far from the reference as the input was",
    }[better, worse]
    caveat = "Real change on the ground between the dates counts as error."
    return Finding("Quality against the reference", f"{verdict}: {moves}. {caveat}", worse)
