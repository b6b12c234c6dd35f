"""Reductions whose parts merge in any order."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Sums:
    """Named float64 totals. `Sums()` is the identity of `+`, so `sum(parts, Sums())` reduces a scene."""

    totals: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, **totals: np.typing.ArrayLike) -> Sums:
        return cls({name: np.asarray(total, "float64") for name, total in totals.items()})

    def __add__(self, other: Sums) -> Sums:
        return Sums({name: self[name] + other[name] for name in self.totals | other.totals})

    def __getitem__(self, name: str) -> np.ndarray:
        return self.totals.get(name, np.zeros(()))

    def __contains__(self, name: str) -> bool:
        return name in self.totals
