"""The distribution of a biomarker over the frames of a run, and the frames that are far from it."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median, quantiles

from retina_core.batch.records import FrameRecord
from retina_core.biomarkers.catalogue import CATALOGUE, MAIN_BIOMARKERS, Biomarker

MAX_BIN_COUNT = 24
# Iglewicz and Hoaglin's modified z-score, whose scale is the median absolute deviation.
OUTLIER_Z_SCORE = 3.5
MAD_TO_STANDARD_DEVIATION = 1.4826
MIN_OUTLIER_GROUP_SIZE = 10


@dataclass(frozen=True)
class Distribution:
    """A histogram with equal bins from `minimum` to `maximum`."""

    biomarker: Biomarker
    minimum: float
    maximum: float
    quartiles: Sequence[float]
    bin_counts: Sequence[int]


@dataclass(frozen=True)
class Outlier:
    """A frame, with the main biomarker that is furthest from the median of its group."""

    frame: FrameRecord
    biomarker: Biomarker
    value: float
    median: float
    z_score: float


def compute_distribution(name: str, frames: Sequence[FrameRecord]) -> Distribution | None:
    """Return the distribution of a biomarker, or None if no frame has a value."""
    values = [value for frame in frames if (value := frame.get_value(name)) is not None]
    if not values:
        return None
    minimum, maximum = min(values), max(values)
    bin_count = min(MAX_BIN_COUNT, 5 + len(values) // 5)
    bin_width = (maximum - minimum) / bin_count or 1
    counts = Counter(min(int((value - minimum) / bin_width), bin_count - 1) for value in values)
    bin_counts = [counts[index] for index in range(bin_count)]
    return Distribution(CATALOGUE[name], minimum, maximum, quantiles(values, method="inclusive"), bin_counts)


def find_outliers(frames: Sequence[FrameRecord]) -> list[Outlier]:
    """Compare each frame with those of its modality and region. Return the most extreme outlier first."""
    groups: dict[object, list[FrameRecord]] = defaultdict(list)
    for frame in frames:
        groups[frame.modality, frame.region].append(frame)
    outliers = [
        outlier
        for group in groups.values()
        for name in MAIN_BIOMARKERS
        for outlier in _find_group_outliers(name, group)
    ]
    outlier_by_frame: dict[str, Outlier] = {}
    for outlier in sorted(outliers, key=lambda outlier: -abs(outlier.z_score)):
        outlier_by_frame.setdefault(outlier.frame.name, outlier)
    return list(outlier_by_frame.values())


def _find_group_outliers(name: str, frames: Sequence[FrameRecord]) -> list[Outlier]:
    measured = [(frame, value) for frame in frames if (value := frame.get_value(name)) is not None]
    if len(measured) < MIN_OUTLIER_GROUP_SIZE:
        return []
    centre = median(value for _, value in measured)
    spread = MAD_TO_STANDARD_DEVIATION * median(abs(value - centre) for _, value in measured)
    return [
        Outlier(frame, CATALOGUE[name], value, centre, (value - centre) / spread)
        for frame, value in measured
        if spread and abs(value - centre) > OUTLIER_Z_SCORE * spread
    ]
