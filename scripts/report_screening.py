"""Print the outcomes by person with 95% intervals, and plot the trade-off for docs/validation.md.

Usage: python -m scripts.report_screening DATA CACHE SET...

Results are read from the directory CACHE, and computed and stored there if they are missing.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binomtest

import retina_core
from retina_core.datasets.manifest import Sample, load_dataset
from retina_core.evaluation.patient_metrics import (
    ScreenedPatient,
    count_screening_outcomes,
    list_screened_patients,
)
from retina_core.result import Result

PLOT_PATH = Path(__file__).parents[1] / "docs" / "screening_tradeoff.png"


def load_result(sample: Sample, cache_directory: Path) -> Result:
    path = cache_directory / f"{sample.set_name}-{sample.image_id}.json"
    if not path.exists():
        path.write_text(retina_core.analyze(sample.path).model_dump_json(), encoding="utf-8")
    return Result.model_validate_json(path.read_bytes())


def format_rate(count: int, total: int) -> str:
    interval = binomtest(count, total).proportion_ci(method="wilson")
    return f"{count / total:.0%} ({100 * interval.low:.0f} to {100 * interval.high:.0f}) of {total}"


def plot_tradeoff(axes: Axes, set_name: str, patients: list[ScreenedPatient]) -> None:
    """Plot the curve of a threshold on the visit score alone, and the point of the complete rule."""
    scores = np.array([patient.score for patient in patients])
    is_referable = np.array([patient.visit.is_referable for patient in patients])
    is_flagged = scores >= np.unique([*scores, np.inf])[:, None]
    caught, cleared = is_flagged[:, is_referable].mean(axis=1), (~is_flagged)[:, ~is_referable].mean(axis=1)
    (line,) = axes.plot(100 * cleared, 100 * caught, label=set_name)
    counts = count_screening_outcomes(patients)
    x, y = (100 * np.divide(*counts[name]) for name in ("person_cleared", "person_caught"))
    axes.plot(x, y, "o", color=line.get_color(), clip_on=False)


def main(dataset_directory: Path, cache_directory: Path, set_names: list[str]) -> None:
    cache_directory.mkdir(parents=True, exist_ok=True)
    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.add_subplot(
        xlim=(0, 100), ylim=(40, 101), title="Score alone (lines); default rule (points)"
    )
    axes.set(xlabel="Other patients cleared (%)", ylabel="Referable patients caught (%)")
    columns = []
    for set_name in set_names:
        samples = load_dataset(dataset_directory, "test", [set_name])
        patients = list_screened_patients(
            {sample: load_result(sample, cache_directory) for sample in samples}
        )
        columns.append(count_screening_outcomes(patients))
        plot_tradeoff(axes, set_name, patients)
    for name in columns[0]:
        print("|", " | ".join([f"`{name}`", *(format_rate(*column[name]) for column in columns)]), "|")
    axes.legend(loc="lower left")
    axes.grid(alpha=0.3)
    figure.savefig(PLOT_PATH, dpi=110)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
