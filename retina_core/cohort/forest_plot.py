"""A forest plot of the associations with the smallest p-values."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from retina_core.cohort.regression import FDR_THRESHOLD, Study, rank_results

__all__ = ["save_forest_plot"]

MAX_PANELS = 6
MAX_ROWS_PER_PANEL = 25
SIGNIFICANT_COLOUR = "#0072b2"
NONSIGNIFICANT_COLOUR = "#767676"


def save_forest_plot(results: pd.DataFrame, study: Study, path: Path) -> None:
    """Draw one panel for each term, with the effects scaled by the standard deviation of each biomarker.

    Parameters
    ----------
    results : DataFrame
        Output of `compute_associations`, with at least one estimate.
    study : Study
        The study that produced `results`.
    path : Path
        The image file to write.
    """
    rows_by_term = rank_results(results).groupby(study.term_column, sort=False)
    panels = [(term, rows[:MAX_ROWS_PER_PANEL]) for term, rows in rows_by_term][:MAX_PANELS]
    heights = [len(rows) + 5 for _, rows in panels]
    figure = Figure(figsize=(9, 0.24 * sum(heights)), layout="constrained")
    panel_axes = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (term, rows) in zip(panel_axes, panels, strict=True):
        axes.set_title(str(term), parse_math=False)
        _draw_panel(axes, rows, study)
    figure.savefig(path, dpi=110)


def _draw_panel(axes: Axes, rows: pd.DataFrame, study: Study) -> None:
    positions = range(len(rows))
    edge_colours = [SIGNIFICANT_COLOUR if q < FDR_THRESHOLD else NONSIGNIFICANT_COLOUR for q in rows["q"]]
    face_colours = [SIGNIFICANT_COLOUR if q < FDR_THRESHOLD else "white" for q in rows["q"]]
    if study.biomarker_as_exposure:
        estimates, low, high = rows["odds_ratio"], rows["low"], rows["high"]
        null_value, quantity = 1, "Odds ratio per standard deviation"
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        estimates, low, high = (rows[name] / rows["sd"] for name in ("beta", "low", "high"))
        null_value, quantity = 0, "β in standard deviations"
    axes.axvline(null_value, color="black", linewidth=0.8)
    axes.hlines(positions, low, high, edge_colours)
    axes.scatter(estimates, positions, c=face_colours, edgecolors=edge_colours, zorder=3)
    axes.set_yticks(
        positions, rows[["biomarker", *study.stratum_columns]].agg(", ".join, axis=1), parse_math=False
    )
    axes.set_ylim(len(rows) - 0.5, -0.5)
    annotations = [f"q = {row.q:.2g}, n = {row.persons}" for row in rows.itertuples()]
    axes.secondary_yaxis("right").set_yticks(positions, annotations)
    axes.set_xlabel(f"{quantity}, with its 95% interval. Filled: q < {FDR_THRESHOLD}")
