"""SVG coordinates for the trend plots of a report. Each series is a separate line."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import chain
from typing import NamedTuple
from uuid import UUID

from retina_api.web.formatting import KEY_BIOMARKER_LABELS, append_unit, format_number
from retina_core.options import Eye
from retina_core.result import Centring
from retina_screening.db.models import Image
from retina_screening.services.biomarker_series import BiomarkerSeries, SeriesPoint, build_series

# The plot area within the template's 240 × 110 viewBox.
PLOT_LEFT, PLOT_RIGHT, PLOT_TOP, PLOT_BOTTOM = 46, 228, 10, 88
Y_AXIS_PADDING_FACTOR = 1.3
# The y axis spans at least this fraction of the maximum value, so that noise does not resemble a trend.
MIN_Y_SPAN_FRACTION = 0.1


class RetinalView(NamedTuple):
    """An eye and what its image is centred on, which together select a marker."""

    eye: Eye
    field: Centring


@dataclass(frozen=True)
class TrendPlot:
    """The axis labels of one biomarker's plot, and its lines as (x, y) in viewBox units."""

    name: str
    title: str
    unit: str
    y_min_label: str
    y_max_label: str
    start_date: date
    end_date: date
    lines: list[tuple[RetinalView, list[tuple[float, float]]]]


@dataclass(frozen=True)
class TrendRow:
    """The plotted values of one image, formatted with their units, by biomarker name."""

    date: date
    view: RetinalView
    pipeline_version: str
    values: dict[str, str]


@dataclass(frozen=True)
class Trends:
    """The plots, and their values as a table: the right eye first, then by view and date."""

    plots: list[TrendPlot]
    rows: list[TrendRow]


def build_trends(images: Sequence[Image]) -> Trends:
    """Plot each key biomarker that was measured on more than one date."""
    all_series = build_series(images, KEY_BIOMARKER_LABELS)
    groups = [
        group
        for name in KEY_BIOMARKER_LABELS
        if (group := [series for series in all_series if series.name == name])
        and len({point.date for series in group for point in series.points}) > 1
    ]
    rows: dict[UUID, TrendRow] = {}
    for series in chain.from_iterable(groups):
        for point in series.points:
            row = rows.setdefault(
                point.image_id, TrendRow(point.date, _get_view(series), series.versions.pipeline, {})
            )
            row.values[series.name] = append_unit(format_number(point.value, series.unit), series.unit)
    sorted_rows = sorted(rows.values(), key=lambda row: (row.view.eye != "right", row.view.field, row.date))
    return Trends(list(map(_build_plot, groups)), sorted_rows)


def _get_view(series: BiomarkerSeries) -> RetinalView:
    return RetinalView(series.eye, series.field or "other")


def _build_plot(group: Sequence[BiomarkerSeries]) -> TrendPlot:
    unit = group[0].unit
    dates = [point.date for series in group for point in series.points]
    values = [point.value for series in group for point in series.points]
    start_date, end_date = min(dates), max(dates)
    min_value, max_value = min(values), max(values)
    y_span = max(Y_AXIS_PADDING_FACTOR * (max_value - min_value), MIN_Y_SPAN_FRACTION * abs(max_value)) or 1
    y_min = (min_value + max_value - y_span) / 2

    def project_point(point: SeriesPoint) -> tuple[float, float]:
        x = PLOT_LEFT + (PLOT_RIGHT - PLOT_LEFT) * ((point.date - start_date) / (end_date - start_date))
        y = PLOT_BOTTOM - (PLOT_BOTTOM - PLOT_TOP) * (point.value - y_min) / y_span
        return round(x, 1), round(y, 1)

    return TrendPlot(
        name=group[0].name,
        title=KEY_BIOMARKER_LABELS[group[0].name],
        unit=unit,
        y_min_label=format_number(y_min, unit),
        y_max_label=format_number(y_min + y_span, unit),
        start_date=start_date,
        end_date=end_date,
        lines=[(_get_view(series), list(map(project_point, series.points))) for series in group],
    )
