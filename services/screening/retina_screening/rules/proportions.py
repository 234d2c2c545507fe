"""Binomial proportions with confidence intervals. The service loads no numerical library."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist
from typing import Annotated, Self

from pydantic import Field

_Z_SCORE = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Proportion:
    """`count` of `total`, with its 95% Wilson interval. `value` and `interval` are null if `total` is 0."""

    count: Annotated[int, Field(description="The numerator.")]
    total: Annotated[int, Field(description="The denominator.")]
    value: Annotated[float | None, Field(description="`count` divided by `total`.")]
    interval: Annotated[tuple[float, float] | None, Field(description="The 95% Wilson interval of `value`.")]

    @classmethod
    def from_counts(cls, count: int, total: int) -> Self:
        """Compute the proportion and its interval, rounded to four decimals."""
        if total == 0:
            return cls(count, total, None, None)
        denominator = total + _Z_SCORE**2
        centre = (count + _Z_SCORE**2 / 2) / denominator
        margin = _Z_SCORE * sqrt(count * (total - count) / total + _Z_SCORE**2 / 4) / denominator
        interval = round(max(0.0, centre - margin), 4), round(centre + margin, 4)
        return cls(count, total, round(count / total, 4), interval)
