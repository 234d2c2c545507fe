"""Combined retinal coverage of the images of one eye. This module does not load numpy."""

from collections.abc import Iterable, Sequence
from typing import get_args

from retina_core.result import Result, RetinalPart

__all__ = ["RETINAL_PARTS", "format_coverage_advice", "list_missing_parts"]

RETINAL_PARTS: tuple[RetinalPart, ...] = get_args(RetinalPart)

_PART_NAMES: dict[RetinalPart, str] = {
    "macula": "the macula",
    "disc": "the optic disc",
    "superior_arcade": "the upper vessel arcade",
    "inferior_arcade": "the lower vessel arcade",
}


def list_missing_parts(results: Iterable[Result]) -> list[RetinalPart]:
    """Return the parts of the retina that none of `results` shows readably.

    Parameters
    ----------
    results : iterable of Result
        The gradable colour images of one eye. A result of pipeline version 1 has no `coverage`; it counts
        as a complete view if it has a macular grade, which was that version's criterion.

    Returns
    -------
    list of str
        In the order of `RETINAL_PARTS`. Empty if the coverage is complete.
    """
    missing_parts = set(RETINAL_PARTS)
    for result in results:
        has_macular_grade = result.exudates is not None and result.exudates.macular_grade is not None
        if result.coverage:
            missing_parts &= {*result.coverage.missing_parts, *(() if has_macular_grade else ("macula",))}
        elif has_macular_grade:
            return []
    return [part for part in RETINAL_PARTS if part in missing_parts]


def format_coverage_advice(missing_parts: Sequence[RetinalPart]) -> str:
    """Return the advice for the photographer.

    Parameters
    ----------
    missing_parts : sequence of str
        At least one of `RETINAL_PARTS`.

    Returns
    -------
    str
    """
    *earlier_part_names, last_part_name = (_PART_NAMES[part] for part in missing_parts)
    subject = (
        f"{', '.join(earlier_part_names)} and {last_part_name} are"
        if earlier_part_names
        else f"{last_part_name} is"
    )
    return (
        f"{subject.capitalize()} not clearly in the picture. Lift the lids, centre on the pupil, aim between "
        "the macula and the optic disc, and retake."
    )
